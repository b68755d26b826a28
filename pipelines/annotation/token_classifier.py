"""Runs a Hugging Face token classifier over windows of texts, with logits that do not depend on the other texts.

Floating-point results depend on a batch's shape and padding, and may depend on the row. So a batch holds windows of
one length, with no padding, and that length determines its row count. Only the rows that give the same bits as the
first are used.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

from graphstore.io.hub import LOAD_OPTIONS
from graphstore.text.numbers.mention import Mention
from graphstore.text.windows import split_into_windows
from pipelines.annotation.ner import OUTSIDE_LABEL, get_mention_type

WINDOW_TOKENS = 256
BATCH_TOKENS = {"cpu": 96, "cuda": 2048}
"""Smaller batches read the weights more often, and larger ones have more unused rows."""


def _split_label(label: str) -> tuple[str, str]:
    """Split a label such as `B-PER` into its prefix and entity class. The default prefix is `I`."""
    prefix, dash, entity_class = label.partition("-")
    return (prefix, entity_class) if dash and len(prefix) == 1 else ("I", label)


class TokenClassifier:
    """The model in `directory`, on `device`, with the torch dtype named `precision`."""

    def __init__(self, directory: Path, device: str, precision: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model, loading_info = transformers.AutoModelForTokenClassification.from_pretrained(
            directory, use_safetensors=True, dtype=getattr(torch, precision), output_loading_info=True, **LOAD_OPTIONS
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **LOAD_OPTIONS)
        if loading_info["missing_keys"]:
            raise ValueError(f"it is not a trained NER model, as it lacks {min(loading_info['missing_keys'])}")
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer files")
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # A `[SEP]` in a user's text is tokenized as ordinary text.
        probe = self._tokenizer.encode("a")
        content_start, content_stop = probe.sequence_ids.index(0), len(probe) - probe.sequence_ids[::-1].index(0)
        self._prefix_ids, self._suffix_ids = probe.ids[:content_start], probe.ids[content_stop:]
        # RoBERTa's position embedding reserves two rows.
        max_positions = getattr(model.config, "max_position_embeddings", WINDOW_TOKENS + 2) - 2
        max_length = min(WINDOW_TOKENS, tokenizer.model_max_length, max_positions)
        self._window_size = max_length - len(self._prefix_ids + self._suffix_ids)
        self._model, self._device = model.to(device).eval(), device
        labels = [model.config.id2label[label_id] for label_id in range(model.config.num_labels)]
        self._labels, self._outside_id = [_split_label(label) for label in labels], labels.index(OUTSIDE_LABEL)
        self._usable_rows: dict[tuple[int, int], list[int]] = {}

    def encode_texts(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        return self._tokenizer.encode_batch(list(texts), add_special_tokens=False)

    def find_entities(self, texts: Sequence[str]) -> list[list[Mention]]:
        encodings = self.encode_texts(texts)
        return [
            self._decode_entities(encoding, logits.argmax(-1))
            for encoding, logits in zip(encodings, self.compute_logits(encodings), strict=True)
        ]

    def compute_logits(self, encodings: Sequence[tokenizers.Encoding]) -> list[np.ndarray]:
        """Return the logits of each of `encodings`, of shape [token_count, label_count]."""
        all_ids, windows_by_length = [encoding.ids for encoding in encodings], defaultdict(list)
        logits = [np.empty((len(ids), len(self._labels)), np.float32) for ids in all_ids]
        for text_index, ids in enumerate(all_ids):
            for window in split_into_windows(text_index, len(ids), self._window_size):
                windows_by_length[window.stop - window.start].append(window)
        for windows in windows_by_length.values():
            rows = [
                self._prefix_ids + all_ids[text][start:stop] + self._suffix_ids for text, start, stop, *_ in windows
            ]
            window_logits = self._classify_windows(np.array(rows))[:, len(self._prefix_ids) :]
            for (text_index, start, _, keep_from, keep_to), row in zip(windows, window_logits, strict=True):
                logits[text_index][keep_from:keep_to] = row[keep_from - start : keep_to - start]
        return logits

    def _classify_windows(self, ids: np.ndarray) -> np.ndarray:
        """Map `ids` [window_count, length] to logits [window_count, length, label_count]."""
        length, outputs = ids.shape[1], []
        batch = np.tile(ids[0], (max(BATCH_TOKENS[self._device] // length, 1), 1))
        if (key := (length, torch.get_num_threads())) not in self._usable_rows:
            # The first batch of a shape has one window in all rows, which shows the rows that agree with the first.
            logits, ids = self._run_model(batch), ids[1:]
            self._usable_rows[key] = [index for index, row in enumerate(logits) if row.tobytes() == logits[0].tobytes()]
            outputs.append(logits[:1])
        for windows in itertools.batched(ids, len(self._usable_rows[key]), strict=False):
            row_indices = self._usable_rows[key][: len(windows)]
            batch[row_indices] = windows
            outputs.append(self._run_model(batch)[row_indices])
        return np.concatenate(outputs)

    @torch.inference_mode()
    def _run_model(self, batch: np.ndarray) -> np.ndarray:
        return self._model(input_ids=torch.from_numpy(batch).to(self._device)).logits.float().cpu().numpy()

    def _decode_entities(self, encoding: tokenizers.Encoding, labels: np.ndarray) -> list[Mention]:
        """Group `labels`, shape [token_count], into entities. A word takes the label of its first subword.

        Models often emit a new `B` prefix or another class inside a name (`U.S.`, `Gulf of Tonkin`). All names have one
        mention type, so adjacent labelled words are separated only if both the prefix and the class indicate a
        boundary.
        """
        entities: list[Mention] = []
        open_class, last_word, in_entity = None, None, False
        for label, word, (start, end) in zip(labels.tolist(), encoding.word_ids, encoding.offsets, strict=True):
            if word != last_word:
                last_word, in_entity = word, label != self._outside_id
                prefix, entity_class = self._labels[label]
                mention_type = get_mention_type(entity_class)
                is_open = open_class is not None and entities[-1].type == mention_type and prefix not in "SU"
                if in_entity and not (
                    is_open and (entity_class == open_class or prefix != "B" or entities[-1].end == start)
                ):
                    entities.append(Mention(start, end, mention_type))
                open_class = entity_class if in_entity and prefix not in "ELSU" else None
            if in_entity:
                entities[-1] = entities[-1]._replace(end=end)
        return entities
