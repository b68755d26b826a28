"""Converts the pretrained MiniLM to the weights of the text encoder."""

import torch

from trainers.kb.planner.text_encoder import LAYER_COUNT, TextEncoder

SOURCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_STEP_PER_DEVIATION = 0.335
"""The step of the 16-level uniform quantizer with the least squared error on a normal distribution."""
_LAYER_NAMES = {
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
}


def convert_encoder() -> dict[str, torch.Tensor]:
    """Return the state of a `TextEncoder` with the embeddings and the first layers of `SOURCE_MODEL`."""
    from trainers.encoders.pretrained import load_pretrained

    tokenizer, model = load_pretrained(SOURCE_MODEL, "the encoder")
    source, token_ids = model.state_dict(), tokenizer.get_vocab()
    vectors = source["embeddings.word_embeddings.weight"]
    scales = vectors.std(1) * _STEP_PER_DEVIATION
    low_codes, high_codes = (vectors / scales[:, None] + 7.5).round().clamp(0, 15).byte().chunk(2, 1)
    positions = source["embeddings.position_embeddings.weight"] + source["embeddings.token_type_embeddings.weight"][0]
    weights = {
        "vocabulary": torch.tensor(
            list("\n".join(sorted(token_ids, key=token_ids.__getitem__)).encode()), dtype=torch.uint8
        ),
        "codes": low_codes | high_codes << 4,
        "scales": scales,
        "positions": positions[: len(TextEncoder().positions)],
    }
    for kind in ("weight", "bias"):
        weights[f"norm.{kind}"] = source[f"embeddings.LayerNorm.{kind}"]
        for index in range(LAYER_COUNT):
            prefix = f"encoder.layer.{index}"
            projections = [source[f"{prefix}.attention.self.{name}.{kind}"] for name in ("query", "key", "value")]
            weights[f"layers.{index}.self_attn.in_proj_{kind}"] = torch.cat(projections)
            weights |= {
                f"layers.{index}.{ours}.{kind}": source[f"{prefix}.{theirs}.{kind}"]
                for ours, theirs in _LAYER_NAMES.items()
            }
    return weights
