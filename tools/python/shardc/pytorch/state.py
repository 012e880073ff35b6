"""Decides which state may start as zeros. All other state must be loaded."""

from collections.abc import Iterable

import torch

from ..spmd.graph import Value
from .draft import Draft
from .store import Stored

# These ops pass elements on unchanged.
MOVES = {"scatter", "gather", "slice", "reshape", "transpose", "broadcast", "concatenate"}
# A layer's new keys depend on the cache of earlier layers, but only by way of these.
CONTRACTIONS = {
    "einsum",
    "convolution",
    "convolution_input_gradient",
    "convolution_kernel_gradient",
    "attention",
}
# These ops give zeros if an operand is all zeros.
ADJUSTMENTS = {"cast", "mul", "div", "neg", "slice", "reshape", "transpose", "broadcast"}


def state_kind(stored: Stored, drafts: Iterable[Draft]) -> str:
    """The attribute `spmd.state` of a tensor that some function updates."""
    if isinstance(stored.tensor, torch.nn.Parameter):
        return "trained" if stored.tensor.requires_grad else "loaded"
    if stored.saved or stored.assembled is not None:
        return "loaded"
    if stored.tensor.is_meta:
        updates = [(d.reads[stored], d.writes[stored]) for d in drafts if stored in d.writes]
        if stored.derived:
            is_zeros = not all(_only_adjusts(*update) for update in updates)
        else:
            # A buffer that checkpoints hold is the user's to load. Many models save caches too.
            is_zeros = stored.optional or any(_is_cache(*update) for update in updates)
    else:
        is_zeros = not stored.values().reshape(-1).view(torch.uint8).any()
    return "zeros" if is_zeros else "loaded"


def _only_adjusts(old: Value, value: Value) -> bool:
    """Whether `value` is `old` converted, scaled or clipped. Zeros would never be anything else."""
    name, operands = value.op.name, value.op.operands
    clips = name in ("min", "max") and any(x.op.name == "constant" for x in operands)
    adjusts = clips or name in ADJUSTMENTS
    return value is old or (adjusts and any(_only_adjusts(old, x) for x in operands))


def _is_cache(old: Value, value: Value) -> bool:
    """Whether `value` is `old` with some places overwritten, by values not computed from theirs."""
    written = []
    while value.op.name == "scatter" and value.op.attributes["kind"] == "set":
        value, update, *_ = value.op.operands
        written.append(update)
    return bool(written) and value is old and not _computed_from(old, written)


def _computed_from(source: Value, values: list[Value]) -> bool:
    stack = [(value, False) for value in values]
    seen = set(stack)
    while stack:
        value, is_computed = stack.pop()
        if value is source and is_computed:
            return True
        if value.op.name not in CONTRACTIONS:
            is_computed |= value.op.name not in MOVES or value.op.attributes.get("kind") == "sum"
            found = {(operand, is_computed) for operand in value.op.operands} - seen
            seen |= found
            stack += found
    return False
