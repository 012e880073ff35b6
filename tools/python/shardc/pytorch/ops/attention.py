"""Scaled dot-product attention. The compiler finds causal masks and repeated heads."""

import math

from ...spmd.builder import Builder, equation
from ...spmd.graph import Value
from ...spmd.types import Size, Type, broadcast_shapes, replaced
from ..sizes import expression
from .call import Argument, Call, fixed, translates
from .network import dropout

BATCH = "bhcfijlmno"


def _repeated(b: Builder, x: Value, heads: Size) -> Value:
    """[..., heads, t, d], in which the copies of each head of `x` follow one another."""
    if x.shape[-3] in (1, heads):
        return x
    own, heads = (fixed(n, "a number of heads") for n in (x.shape[-3], heads))
    single = b.reshape(x, replaced(x.shape, -3, own, 1))
    copies = b.broadcast(single, replaced(x.shape, -3, own, heads // own))
    return b.reshape(copies, replaced(x.shape, -3, heads))


def _with_stored_scores(
    call: Call, q: Value, k: Value, v: Value, masks: list[Value], scale: Value, p: float
) -> Value:
    """For what the attention op lacks: dropout, and a head size or scale that varies."""
    b, batch = call.b, BATCH[: q.rank - 2]
    scores = b.einsum([batch + "sd", batch + "td"], batch + "st", [q, k], call.wide) * scale
    for mask in masks:
        scores = (
            b.where(mask, scores, -math.inf)
            if mask.dtype == "i1"
            else scores + b.cast(mask, call.wide)
        )
    blind = b.compare("eq", b.reduce("max", scores, [-1], keep=True), -math.inf)
    weights = b.op("softmax", [b.where(blind, 0, scores)], scores.type, dim=-1)
    weights = b.cast(dropout(call, b.where(blind, 0, weights), p, True), v.dtype)
    return b.einsum([batch + "st", batch + "te"], batch + "se", [weights, v])


@translates("scaled_dot_product_attention")
def attention(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Argument = None,
    enable_gqa: bool = False,
) -> Value:
    b, leading = call.b, call.shape[:-2]
    if scale is None:  # A head of size 0 gives scores of 0 at any scale.
        scale = (expression(call.example(0).shape[-1]) or 1) ** -0.5
    if enable_gqa:
        k, v = (_repeated(b, x, leading[-1]) for x in (k, v))
    shared = broadcast_shapes((1,) * len(leading), k.shape[:-2], v.shape[:-2])
    q = b.broadcast(q, leading + q.shape[-2:])
    k, v = (b.broadcast(x, shared + x.shape[-2:]) for x in (k, v))

    if dropout_p or not all(isinstance(n, int | float) for n in (q.shape[-1], v.shape[-1], scale)):
        masks = [mask] if mask else []
        if is_causal:
            rows = b.reshape(b.iota(q.shape[-2]), (q.shape[-2], 1))
            masks.append(b.compare("ge", rows, b.iota(k.shape[-2])))
        return _with_stored_scores(call, q, k, v, masks, call.tensor(scale, call.wide), dropout_p)

    # Keys and values drop the leading dimensions along which they are broadcast.
    batch = BATCH[: len(leading)]
    own = {c: size for c, size, full in zip(batch, shared, leading, strict=True) if size == full}
    operands = [q, *(b.reshape(x, (*own.values(), *x.shape[-2:])) for x in (k, v))]
    terms = [batch + "sd", "".join(own) + "td", "".join(own) + "te"]
    if mask:
        mask = mask if mask.dtype in ("i1", q.dtype) else b.cast(mask, "f32")
        mask, term = b.squeeze(mask, (batch + "st")[q.rank - mask.rank :])
        operands.append(mask)
        terms.append(term)
    return b.results(
        "attention",
        operands,
        [Type(q.dtype, call.shape), Type(call.wide, call.shape[:-1])],
        equation=equation(terms, batch + "se"),
        scale=float(scale),
        causal="st" if is_causal else None,
    )[0]
