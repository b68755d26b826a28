"""Unfused attention for CPU training in bfloat16, where torch's fused backward pass is three times slower."""

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

NAME = "products_in_cpu_training"


def _compute_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    dropout: float = 0.0,
    *,
    scaling: float,
    **kwargs: object,
) -> tuple[torch.Tensor, None]:
    """Map `query`, `key` and `value` [batch, heads, tokens, head_width] to [batch, tokens, heads, head_width]."""
    if not (query.is_cpu and query.dtype == torch.bfloat16 and query.requires_grad):
        return sdpa_attention_forward(module, query, key, value, bias, dropout, scaling=scaling, **kwargs)
    scores = (query * scaling) @ key.mT
    if bias is not None:
        scores += bias.to(scores.dtype)
    return (torch.nn.functional.dropout(scores.softmax(-1), dropout) @ value).transpose(1, 2), None


transformers.AttentionInterface.register(NAME, _compute_attention)
transformers.AttentionMaskInterface.register(NAME, eager_mask)
