"""Loading of Hugging Face models, without executing their custom code."""

import torch
import transformers

from graphstore.errors import InputError
from graphstore.io.hub import LOAD_OPTIONS, resolve_model, translate_load_errors

_HEAD_SUFFIXES = ("ForQuestionAnswering", "ForSequenceClassification")


def disable_transformers_logging() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def load_pretrained(
    name: str, description: str
) -> tuple[transformers.PreTrainedTokenizerBase, transformers.PreTrainedModel]:
    """Return the tokenizer and the model, including a question-answering or sequence-classification head.

    Args:
        name: A hub model or a local directory.
        description: What is loaded, for error messages, such as "an encoder".
    """
    disable_transformers_logging()
    with translate_load_errors(f"{description} from {name!r}"):
        directory = resolve_model(name).directory
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **LOAD_OPTIONS)
        architectures = "".join(transformers.AutoConfig.from_pretrained(directory, **LOAD_OPTIONS).architectures or ())
        head = next((head for head in _HEAD_SUFFIXES if head in architectures), "")
        model = getattr(transformers, f"AutoModel{head}").from_pretrained(
            directory, use_safetensors=True, dtype=torch.float32, **LOAD_OPTIONS
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"cannot load {description} from {name!r}: it has no tokenizer files")
    return tokenizer, model
