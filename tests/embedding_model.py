"""A tiny sentence-transformers model with random weights, in which the words of each group of synonyms are equal."""

import json

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.helpers import write_file

SYNONYMS = ("car automobile", "doctor physician", "repair fix", "salary wages", "boat vessel", "garden", "bread")
WIDTH = 32


def save_embedding_model(directory, model_type="bert", pooling="mean_tokens", seed=0, layer_scale=0.01):
    """Write the model to `directory`. With a small `layer_scale`, a vector is nearly the mean of its known words."""
    rng, groups = np.random.default_rng(seed), [["[PAD]"], ["[UNK]"], ["[CLS]"], ["[SEP]"], *map(str.split, SYNONYMS)]
    words = [word for group in groups for word in group]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    word_vectors = rng.normal(size=(len(groups), WIDTH))
    word_vectors[:4] = 0
    weights = {
        "embeddings.word_embeddings.weight": word_vectors.repeat(list(map(len, groups)), axis=0),
        "embeddings.position_embeddings.weight": rng.normal(0, layer_scale, (40, WIDTH)),
        "embeddings.token_type_embeddings.weight": rng.normal(0, layer_scale, (2, WIDTH)),
    }
    norms = ["embeddings.LayerNorm"]
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
        attention = ("attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense")
        for name in (*attention, "intermediate.dense", "output.dense"):
            weights[f"{layer}.{name}.weight"] = rng.normal(0, layer_scale, (WIDTH, WIDTH))
            weights[f"{layer}.{name}.bias"] = rng.normal(0, layer_scale, WIDTH)
    for name in norms:
        weights |= {
            f"{name}.weight": rng.normal(1, layer_scale, WIDTH),
            f"{name}.bias": rng.normal(0, layer_scale, WIDTH),
        }
    config = {"model_type": model_type, "vocab_size": len(words), "hidden_size": WIDTH, "intermediate_size": WIDTH}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 40, "type_vocab_size": 2}
    write_file(directory / "config.json", json.dumps(config | {"pad_token_id": 0, "layer_norm_eps": 1.0}))
    write_file(directory / "1_Pooling/config.json", json.dumps({f"pooling_mode_{pooling}": True}))
    write_file(directory / "tokenizer.json", tokenizer.to_str())
    tensors = {name: values.astype(np.float32) for name, values in weights.items()}
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    return directory
