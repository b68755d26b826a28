"""A small randomly initialized encoder with a tokenizer trained on the data set. It needs no download."""

from collections.abc import Iterable

import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

_VOCABULARY_SIZE = 8000
_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")


def create_scratch_encoder(texts: Iterable[str]) -> tuple[Tokenizer, transformers.BertModel]:
    """Return a BPE tokenizer trained on `texts`, and an untrained two-layer BERT."""
    tokenizer = Tokenizer(models.BPE(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Digits()])
    trainer = trainers.BpeTrainer(
        vocab_size=_VOCABULARY_SIZE,
        min_frequency=2,
        special_tokens=list(_SPECIAL_TOKENS),
        initial_alphabet=[chr(code) for code in range(33, 127)],
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.BertProcessing(
        *((name, _SPECIAL_TOKENS.index(name)) for name in ("[SEP]", "[CLS]"))
    )
    config = transformers.BertConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    return tokenizer, transformers.BertModel(config)
