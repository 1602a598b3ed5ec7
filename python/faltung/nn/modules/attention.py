"""Multi-head attention."""

import math

from ... import _native
from ..._native import Tensor
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .linear import Linear
from .module import Module


class NonDynamicallyQuantizableLinear(Linear):
    """The name under which PyTorch prints the output projection."""


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    """What a mask adds to the scores. One of bools is true where attention is not allowed."""
    if mask.dtype is not _native.bool:
        return mask
    return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)


class MultiheadAttention(Module):
    """Attention in several heads, between linear projections."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"num_heads must divide {embed_dim}, but it is {num_heads}")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = dropout, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        shapes = {"in": (3 * embed_dim, embed_dim), "q": (embed_dim, embed_dim)}
        shapes |= {"k": (embed_dim, self.kdim), "v": (embed_dim, self.vdim)}
        for name, shape in shapes.items():
            weight = None
            if is_packed == (name == "in"):
                weight = Parameter(
                    init.xavier_uniform_(_native.empty(shape, dtype=dtype, device=device))
                )
            self.register_parameter(f"{name}_proj_weight", weight)
        zeros = _native.zeros(3 * embed_dim, dtype=dtype, device=device)
        self.register_parameter("in_proj_bias", Parameter(zeros) if bias else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        if bias:
            init.zeros_(self.out_proj.bias)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return list(F.linear(query, packed, bias).chunk(3, -1))
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if packed is None else packed.chunk(3)
        return [
            *map(
                F.linear,
                (query, key, value),
                weights,
                [None] * 3 if bias is None else bias.chunk(3),
            )
        ]

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and if they are needed the weights. `is_causal` only describes `attn_mask`."""
        if is_causal and attn_mask is None:
            raise ValueError("MultiheadAttention: is_causal needs the causal attn_mask too")
        time = int(self.batch_first and query.ndim == 3)
        # Each becomes (batch, head, time, feature), where the batch may be missing.
        q, k, v = (
            own.unflatten(-1, (self.num_heads, self.head_dim)).movedim(time, -2)
            for own in self._project(query, key, value)
        )
        mask = None if attn_mask is None else _additive(attn_mask, q)
        if mask is not None and mask.ndim == 3:
            mask = mask.reshape([*q.shape[:-2], *mask.shape[1:]])
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask, q).unsqueeze(-2).unsqueeze(-2)
            mask = padding if mask is None else mask + padding
        dropout, weights = self.dropout * self.training, None
        if need_weights:
            scores = (q / math.sqrt(self.head_dim)) @ k.mT
            weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout)
            heads, weights = weights @ v, weights.mean(-3) if average_attn_weights else weights
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        return self.out_proj(heads.movedim(-2, time).flatten(-2)), weights
