import gzip
import json
import os
import pickle
import random
import shutil

import numpy as np
import pytest

from graphstore.errors import InputError
from graphstore.text.numbers.grammar import find_numbers
from graphstore.text.numbers.mention import DATE, ENTITY, NUMBER, NUMBER_TYPES, Date, Mention
from pipelines.annotation.annotator import annotate_texts, get_annotator_versions, merge_mentions
from pipelines.annotation.ner import BACK_ENDS, get_mention_type, load_tagger
from tests.helpers import get_public_data


@pytest.fixture(params=list(BACK_ENDS))
def back_end(request):
    directory = {"transformers": "classifier_directory", "stanza": "stanza_directory"}.get(request.param)
    return request.param, directory and str(request.getfixturevalue(directory))


def describe_mentions(text, mentions):
    return [(text[mention.start : mention.end], mention.type) for mention in mentions]


def test_back_end_finds_names_in_batch(back_end):
    texts = ["Ada Quill sailed to Fenwick.", "", "  the road was quiet. Bram sailed to Salt Harbour.", " \t"]
    actual = annotate_texts(texts, *back_end)
    names = [["Ada Quill", "Fenwick"], [], ["Bram", "Salt Harbour"], []]
    assert list(map(describe_mentions, texts, actual, strict=True)) == [
        [(name, ENTITY) for name in text_names] for text_names in names
    ]
    assert actual == [annotate_texts([text], *back_end)[0] for text in texts]
    assert annotate_texts([], *back_end) == []


def test_logits_do_not_depend_on_batch(classifier_directory, monkeypatch):
    classifier, rng = load_tagger("transformers", str(classifier_directory)).classifier, random.Random(0)
    run_model = classifier._run_model

    def run_with_rounding_errors(batch):
        """Add an error that depends on the shape, and another to the last rows, as the tail loop of a kernel may."""
        is_tail = np.arange(len(batch)) >= max(len(batch) // 4 * 4, 1)
        return run_model(batch) + np.float32(1e-6 * batch.size + 1e-4 * is_tail)[:, None, None]

    words = ["Bram", "sailed", "to", "Fenwick", "40", "."]
    texts = [" ".join(rng.choices(words, k=rng.choice([0, 3, 4, 40]))) for _ in range(80)]
    encodings = classifier.encode_texts(texts)
    for function in run_model, run_with_rounding_errors:
        monkeypatch.setattr(classifier, "_run_model", function)
        monkeypatch.setattr(classifier, "_usable_rows", {})
        actual = classifier.compute_logits(encodings)
        expected = [classifier.compute_logits([encoding])[0] for encoding in encodings]
        assert [logits.tobytes() for logits in actual] == [logits.tobytes() for logits in expected]


def test_back_end_annotates_long_text_completely(back_end):
    text = "Cora Venn sailed to Fenwick. the road was quiet. " * 200 + "the toll was 37 coins."
    [actual] = annotate_texts([text], *back_end)
    assert describe_mentions(text, actual)[:400] == [("Cora Venn", ENTITY), ("Fenwick", ENTITY)] * 200
    assert (len(text) - 9, 37) in [(mention.start, mention.value) for mention in actual]


def test_unusual_text_keeps_offsets_and_values(back_end):
    texts = [
        "\U0001f3c8 cafe\u0301 [SEP] \u0130 sold 2\u00bd tons.\n\nBram won 24-17.",
        "7" * 5100,
        "\u200b",
        "\x1c\x85",
    ]
    for text, actual in zip(texts, annotate_texts(texts, *back_end), strict=True):
        numbers = [(mention.start, mention.end, mention.value) for mention in actual if mention.type != ENTITY]
        assert numbers == [(mention.start, mention.end, mention.value) for mention in find_numbers(text)]
        ends = [end for mention in actual for end in mention[:2]]
        assert ends == sorted(ends)


def test_back_end_is_cached_and_tags_duplicate_text_once(back_end, monkeypatch):
    tagger, batches = load_tagger(*back_end), []
    tag = tagger.tag
    monkeypatch.setattr(tagger, "tag", lambda texts: batches.append(texts) or tag(texts))
    first, _, third = annotate_texts(["Bram had 3.", "Two.", "Bram had 3."], *back_end)
    assert batches == [["Bram had 3.", "Two."]]
    assert first == third


@pytest.mark.parametrize("back_end", ["transformers", "stanza"], indirect=True)
def test_model_sets_type_and_grammar_sets_value(back_end):
    assert Mention(10, 12, "MONEY", 40) in annotate_texts(["Bram paid 40 in Moorgate."], *back_end)[0]


@pytest.mark.parametrize("back_end", ["transformers", "stanza"], indirect=True)
def test_local_model_revision_is_independent_of_path(back_end, tmp_path):
    name, directory = back_end
    identity = get_annotator_versions(name, directory)
    moved = shutil.copytree(directory, tmp_path / "moved" / os.path.basename(directory))
    assert get_annotator_versions(name, str(moved)) == identity
    assert identity["name"] == name and identity["version"] and identity["revision"].startswith("sha256:")
    assert os.path.dirname(directory) not in json.dumps(identity)


def test_local_model_revision_changes_with_content(classifier_directory, tmp_path):
    changed = shutil.copytree(classifier_directory, tmp_path / "changed")
    (changed / "config.json").write_text((changed / "config.json").read_text().replace("GPE", "LOC"))
    revisions = {
        get_annotator_versions("transformers", str(directory))["revision"]
        for directory in (classifier_directory, changed)
    }
    assert len(revisions) == 2


def test_adjacent_words_split_only_at_new_entity_of_other_class(classifier_directory):
    text = "Fenwick Bram sailed to Moorgate Quill. Salt Fenwick was quiet."
    names = [
        name
        for name, _ in describe_mentions(text, annotate_texts([text], "transformers", str(classifier_directory))[0])
    ]
    assert names == ["Fenwick", "Bram", "Moorgate Quill", "Salt Fenwick"]


@pytest.mark.parametrize("length", [0, 1, 27, 28, 29, 500])
def test_windows_label_each_token_once(length):
    from graphstore.text.windows import split_into_windows

    actual = list(split_into_windows(0, length, 28))
    assert [token for window in actual for token in range(window.keep_from, window.keep_to)] == list(range(length))
    assert all(
        window.start <= window.keep_from < window.keep_to <= window.stop <= window.start + 28 for window in actual
    )


class DirectoryCreatingPickle:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_model_loading_executes_no_model_code(classifier_directory, stanza_directory, tmp_path):
    marker_path = tmp_path / "ran"
    pickled = shutil.copytree(classifier_directory, tmp_path / "pickled")
    (pickled / "model.safetensors").unlink()
    (pickled / "pytorch_model.bin").write_bytes(pickle.dumps(DirectoryCreatingPickle(marker_path)))
    custom = shutil.copytree(classifier_directory, tmp_path / "custom")
    (custom / "own.py").write_text(f"import os; os.mkdir({str(marker_path)!r})")
    classes = {"AutoConfig": "own.Config", "AutoModelForTokenClassification": "own.Model"}
    (custom / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes, "id2label": {0: "O"}}))
    stanza = shutil.copytree(stanza_directory, tmp_path / "stanza")
    (stanza / "en/ner/tiny.pt").write_bytes(pickle.dumps(DirectoryCreatingPickle(marker_path)))
    for name, directory in ("transformers", pickled), ("transformers", custom), ("stanza", stanza):
        with pytest.raises(InputError, match="cannot load"):
            load_tagger(name, str(directory))
    assert not marker_path.exists()


def test_encoder_without_classifier_is_rejected(classifier_directory, tmp_path):
    import transformers

    directory = shutil.copytree(classifier_directory, tmp_path / "encoder")
    transformers.AutoModel.from_pretrained(classifier_directory).save_pretrained(directory)
    with pytest.raises(InputError, match="not a trained NER model"):
        load_tagger("transformers", str(directory))


def test_model_without_tokenizer_is_rejected(classifier_directory, stanza_directory, tmp_path):
    directory = shutil.copytree(
        classifier_directory, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*", "vocab*")
    )
    with pytest.raises(InputError, match=r"tokeni[sz]er"):
        load_tagger("transformers", str(directory))
    directory = shutil.copytree(stanza_directory, tmp_path / "stanza", ignore=shutil.ignore_patterns("tokenize"))
    with pytest.raises(InputError, match=r"no tokenize/NAME\.pt"):
        load_tagger("stanza", str(directory))


def test_mention_types_cover_stanza_labels():
    entities = json.loads(gzip.decompress(get_public_data("numbers/drop_stanza_entities.json.gz").read_bytes()))
    by_label = {}
    for text, label in (entity for passage in entities.values() for entity in passage):
        by_label.setdefault(label, []).append(text)
    assert len(by_label) == 18
    for label, texts in by_label.items():
        sample = texts[:: len(texts) // 100 + 1]
        numeric_fraction = sum(bool(find_numbers(text)) for text in sample) / len(sample)
        assert (get_mention_type(label) in NUMBER_TYPES) == (numeric_fraction > 0.5), label


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("The Bank of Fenwick hired Dr. Ada J. Quill on Monday.", ["Bank of Fenwick", "Ada J. Quill"]),
        ("However, the U.S. sold an F-16 to \u00c9mile O'Dell.", ["U.S.", "F-16", "\u00c9mile O'Dell"]),
        ("Trailing badly, the 49ers met Bram van der Moor's side.", ["49ers", "Bram van der Moor"]),
        ("Rain fell, and I like rain. Bram paid US$5 in March 1990.", ["Bram"]),
    ],
)
def test_rules_find_names(text, names):
    assert [
        name for name, type_ in describe_mentions(text, annotate_texts([text], "rules")[0]) if type_ == ENTITY
    ] == names


def test_merge_mentions_trims_entity_that_overlaps_number():
    text = "Apollo 11 Society paid US$5"
    merged = merge_mentions(text, find_numbers(text), [Mention(0, 17, ENTITY), Mention(23, 25, ENTITY)])
    assert describe_mentions(text, merged) == [
        ("Apollo", ENTITY),
        ("11", NUMBER),
        ("Society", ENTITY),
        ("US$5", "MONEY"),
    ]


def test_model_date_label_applies_only_to_plausible_year():
    text = "aged 65 about 753"
    merged = merge_mentions(text, find_numbers(text), [Mention(5, 7, DATE), Mention(14, 17, DATE)])
    assert merged == [Mention(5, 7, NUMBER, 65), Mention(14, 17, DATE, 753, Date(753))]


def test_ansi_codes_and_no_break_spaces_are_whitespace():
    text = "\x1b[32mBank\u00a0of\u00a0Fenwick\x1b[0m has \x1b[1;31m7\x1b[0m"
    assert describe_mentions(text, annotate_texts([text], "rules")[0]) == [
        ("Bank\u00a0of\u00a0Fenwick", ENTITY),
        ("7", NUMBER),
    ]


def test_character_references_are_decoded():
    text = "Ren&#233; ran 57&#160;yards&#8212;twice &amp; won 3&ndash;1 &nosuch;"
    expected = [("Ren&#233;", ENTITY), ("57&#160;yards", "YARD"), ("3", NUMBER), ("1", NUMBER)]
    assert describe_mentions(text, annotate_texts([text], "rules")[0]) == expected
