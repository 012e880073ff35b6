"""Attention and its gradients, on the kernel that `scaled_dot_product_attention` would choose.

Tensors are [batch, heads, position, depth]. Keys and values may have fewer heads than queries. The
mask is added to the scores. The log-sum-exp is float32, with a last dimension of size 1.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

__all__ = ["additive_mask", "attention", "attention_backward", "causal_mask", "mark_blind_queries"]

aten = torch.ops.aten

TensorType = tuple[torch.dtype, tuple[int, ...]]
CUDA_KERNELS = {
    SDPBackend.FLASH_ATTENTION: "flash",
    SDPBackend.EFFICIENT_ATTENTION: "efficient",
    SDPBackend.CUDNN_ATTENTION: "cudnn",
}
# CUDA's kernels want rows of a multiple of this many elements.
ALIGNMENT = 8
# The memory-efficient kernel pads the log-sum-exp to a multiple of this many queries.
LSE_ALIGNMENT = 32


@torch.enable_grad()  # Some kernels take more shapes without a backward pass.
def choose_kernel(device: torch.device, types: tuple[TensorType, ...], is_causal: bool) -> str:
    """`types` are those of the queries, keys, values and any mask."""
    (dtype, queries), (_, keys), (_, values), *masks = types
    if not all(math.prod(shape) for _, shape in types):
        return "math"
    if device.type == "cuda" and any(mask_type != dtype for mask_type, _ in masks):
        return "math"
    if device.type == "cuda" and not torch.cuda.is_available():  # Fake tensors have no GPU to ask.
        is_plain = not masks and queries[3] == values[3] and queries[2] == keys[2]
        return "flash" if is_plain and dtype != torch.float32 else "efficient"
    for heads in (keys[1], queries[1]):  # Not every kernel takes grouped heads.
        shapes = [queries, *((shape[0], heads, *shape[2:]) for shape in (keys, values))]
        empty = functools.partial(torch.empty, dtype=dtype, device=device)
        q, k, v = (empty(shape[3], requires_grad=True).expand(shape) for shape in shapes)
        mask = empty(keys[2]).expand(*queries[:3], -1) if masks else None
        choice = SDPBackend(
            torch._fused_sdp_choice(q, k, v, mask, 0.0, is_causal, enable_gqa=heads != queries[1])
        )
        if choice in CUDA_KERNELS:
            return CUDA_KERNELS[choice] if device.type == "cuda" else "cpu"
    return "math"


def additive_mask(attends: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.full_like(attends, -math.inf, dtype=dtype).masked_fill_(attends, 0)


def _is_future(queries: int, keys: int, offset: Tensor | int, device: torch.device) -> Tensor:
    places = torch.arange(queries, device=device).unsqueeze(-1) + offset
    return torch.arange(keys, device=device) > places


def causal_mask(
    mask: Tensor | None, offset: Tensor, shape: Sequence[int], dtype: torch.dtype
) -> Tensor:
    """The kernels know no offset, so it becomes a part of the mask."""
    mask = offset.new_zeros(shape, dtype=dtype) if mask is None else mask
    return torch.where(_is_future(shape[2], shape[3], offset, offset.device), -math.inf, mask)


def mark_blind_queries(lse: Tensor, mask: Tensor, is_causal: bool) -> Tensor:
    """For a query that sees no key the kernels give 0 or +inf, and we need -inf."""
    best = mask.amax(-1, keepdim=True)
    if is_causal:
        first = (mask > -math.inf).to(torch.uint8).argmax(-1, keepdim=True)
        places = torch.arange(lse.shape[2], device=lse.device).unsqueeze(-1)
        best = torch.where(first > places, -math.inf, best)
    return torch.where(best == -math.inf, -math.inf, lse)


def _dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.clone(memory_format=torch.contiguous_format)


def _aligned(x: Tensor) -> Tensor:
    spare = -x.shape[-1] % ALIGNMENT
    return torch.constant_pad_nd(x, [0, spare]) if spare else x


def _cuda_mask(mask: Tensor | None, q: Tensor, k: Tensor) -> Tensor | None:
    if mask is None:
        return None
    rows = _aligned(mask.expand(-1, -1, -1, k.shape[2]).contiguous())
    return rows[..., : k.shape[2]].expand(*q.shape[:3], -1)


def _repeated(x: Tensor, q: Tensor) -> Tensor:
    copies = q.shape[1] // max(x.shape[1], 1)
    return x.repeat_interleave(copies, 1) if copies > 1 else x


def _summed_copies(dx: Tensor, x: Tensor) -> Tensor:
    return dx if dx.shape == x.shape else dx.unflatten(1, (x.shape[1], -1)).sum(2)


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    scores = q.float() @ _repeated(k, q).float().mT * scale
    scores = scores if mask is None else scores + mask
    if is_causal:
        return scores.masked_fill(_is_future(q.shape[2], k.shape[2], 0, q.device), -math.inf)
    return scores


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float, kernel: str
) -> tuple[Tensor, Tensor]:
    q, k, v = _dense_rows(q), _dense_rows(k), _dense_rows(v)
    if kernel == "cpu":
        out, lse = aten._scaled_dot_product_flash_attention_for_cpu.default(
            q, k, v, 0.0, is_causal, attn_mask=mask, scale=scale
        )
    elif kernel == "flash":
        out, lse, *_ = aten._scaled_dot_product_flash_attention.default(
            _aligned(q), _aligned(k), _aligned(v), 0.0, is_causal, scale=scale
        )
        out = out[..., : v.shape[3]]
    elif kernel == "efficient":
        inputs = q, _repeated(k, q), _repeated(v, q), _cuda_mask(mask, q, k)
        out, lse, *_ = aten._scaled_dot_product_efficient_attention.default(
            *inputs, True, 0.0, is_causal, scale=scale
        )
        lse = lse[..., : q.shape[2]]
    elif kernel == "cudnn":
        out, lse, *_ = aten._scaled_dot_product_cudnn_attention.default(
            q, k, v, _cuda_mask(mask, q, k), True, 0.0, is_causal, scale=scale
        )
    else:
        scores = _scores(q, k, mask, is_causal, scale)
        lse = scores.logsumexp(-1)
        out = (aten._safe_softmax.default(scores, -1) @ _repeated(v, q).float()).to(q.dtype)
    return out, lse.reshape(*q.shape[:3], 1)


def attention_backward(
    out: Tensor,
    lse: Tensor,
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    kernel: str,
) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v, out, dy = map(_dense_rows, (q, k, v, out, dy))
    # A query that sees no key must give weights of exp(-inf - 0), and not NaN.
    lse = torch.where(lse == -math.inf, 0, lse).squeeze(-1).contiguous()
    lengths = q.shape[2], k.shape[2]
    if kernel == "cpu":
        dq, dk, dv = aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
            dy, q, k, v, out, lse, 0.0, is_causal, attn_mask=mask, scale=scale
        )
    elif kernel == "flash":
        state = q.new_empty(2, dtype=torch.uint64), q.new_empty((), dtype=torch.uint64)
        inputs = *map(_aligned, (dy, q, k, v, out)), lse, None, None, *lengths
        gradients = aten._scaled_dot_product_flash_attention_backward.default(
            *inputs, 0.0, is_causal, *state, scale=scale
        )
        dq, dk, dv = (x[..., : q.shape[3]] for x in gradients)
    elif kernel == "efficient":
        seed = torch.empty((), dtype=torch.int64, device="cpu")
        lse = torch.constant_pad_nd(lse, [0, -q.shape[2] % LSE_ALIGNMENT], math.inf)
        # The kernel takes the output's strides to be those that it gave it.
        out = out.transpose(1, 2).contiguous().transpose(1, 2)
        inputs = dy, q, _repeated(k, q), _repeated(v, q), _cuda_mask(mask, q, k), out, lse
        dq, dk, dv, _ = aten._scaled_dot_product_efficient_attention_backward.default(
            *inputs, seed, seed, 0.0, [True, True, True, False], is_causal, scale=scale
        )
    elif kernel == "cudnn":
        seed = q.new_empty((), dtype=torch.int64)
        inputs = dy, q, k, v, out, lse.unsqueeze(-1), seed, seed, _cuda_mask(mask, q, k)
        dq, dk, dv = aten._scaled_dot_product_cudnn_attention_backward.default(
            *inputs, None, None, *lengths, 0.0, is_causal, scale=scale
        )
    else:
        weights = (_scores(q, k, mask, is_causal, scale) - lse.unsqueeze(-1)).exp()
        dy = dy.float()
        slope = dy @ _repeated(v, q).float().mT - (dy * out).sum(-1, keepdim=True)
        slope = slope * weights * scale
        dq, dk, dv = slope @ _repeated(k, q).float(), slope.mT @ q.float(), weights.mT @ dy
    return dq.to(q.dtype), _summed_copies(dk, k).to(q.dtype), _summed_copies(dv, v).to(q.dtype)
