"""Softmax, the losses over classes, and dropout."""

from typing import Any

from ...spmd.builder import Builder
from ...spmd.graph import Value
from ...spmd.types import FLOATS, Type
from .call import Call, fixed, translates
from .contraction import BATCH, linear

REDUCTIONS = ("none", "mean", "sum")


@translates("softmax.int log_softmax.int _softmax _log_softmax")
def softmax(call: Call, x: Value, dim: int, *_: Any) -> Value:
    return call.b.op(call.name, [call.tensor(x)], call.type, dim=dim)


def _soft_cross_entropy(
    b: Builder, logits: Value, targets: Value, weights: Value | None, reduction: int, smooth: float
) -> Value:
    """The targets are class probabilities."""
    logits, targets = (b.widen(b.move(x, min(1, x.rank - 1), -1)) for x in (logits, targets))
    if smooth:
        targets = targets * (1 - smooth) + smooth / fixed(logits.shape[-1], "a number of classes")
    if weights:
        targets = targets * b.widen(weights)
    rows = b.reduce("sum", b.op("log_softmax", [logits], logits.type, dim=-1) * targets, [-1]) * -1
    return b.reduce(REDUCTIONS[reduction], rows, range(rows.rank)) if reduction else rows


@translates("cross_entropy_loss")
def cross_entropy(
    call: Call,
    logits: Value,
    targets: Value,
    weights: Value | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Value:
    b = call.b
    if targets.dtype in FLOATS:
        return _soft_cross_entropy(b, logits, targets, weights, reduction, label_smoothing)
    logits = b.move(logits, min(1, logits.rank - 1), -1)
    rows = logits.shape[:-1]
    operands = [logits, b.reshape(call.tensor(targets, "i64"), rows)]
    operands += [call.tensor(weights, call.wide)] if weights else []
    return b.results(
        "cross_entropy",
        operands,
        [Type(call.wide, () if reduction else rows), Type(call.wide, rows)],
        reduction=REDUCTIONS[reduction],
        ignore_index=fixed(ignore_index, "an ignore_index"),
        label_smoothing=float(label_smoothing) or None,
    )[0]


@translates("nll_loss_nd")
def negative_log_likelihood(
    call: Call,
    x: Value,
    targets: Value,
    weights: Value | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
) -> Value:
    b = call.b
    x = b.widen(b.move(x, min(1, x.rank - 1), -1))
    targets, rows = b.reshape(call.tensor(targets, "i64"), x.shape[:-1]), BATCH[: x.rank - 1]
    counts = b.compare("ne", targets, fixed(ignore_index, "an ignore_index"))
    targets = b.where(counts, targets, 0)
    shares = b.cast(counts, call.wide)
    if weights:
        shares = shares * b.take(b.widen(weights), 0, targets)
    losses = b.where(counts, b.gather(x, [targets], [rows + "z", rows], rows) * shares * -1, 0)
    if not reduction:
        return losses
    total, count = (b.reduce("sum", v, range(v.rank)) for v in (losses, shares))
    return total / count if REDUCTIONS[reduction] == "mean" else total


@translates("torch_nn._linear_cross_entropy_batch_chunked")
def linear_cross_entropy(
    call: Call,
    x: Value,
    head: Value,
    targets: Value,
    bias: Value | None,
    weights: Value | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    *_chunking: Any,
) -> list[Value | None]:
    """The compiler chooses the chunks. The other results serve only PyTorch's backward op."""
    options = REDUCTIONS.index(reduction), ignore_index, label_smoothing
    loss = cross_entropy(call, linear(call, x, head, bias), targets, weights, *options)
    return [loss, *[None] * (len(call.types) - 1)]


@translates("torch_nn._linear_cross_entropy_batch_chunked_no_reduction")
def linear_cross_entropy_of_rows(call: Call, *arguments: Any) -> list[Value | None]:
    x, head, targets, bias, weights, ignore_index, *_chunking = arguments
    return linear_cross_entropy(call, x, head, targets, bias, weights, "none", ignore_index, 0)


@translates("shardc.ctc_loss")
def ctc_loss(
    call: Call, x: Value, targets: Value, frames: Value, labels: Value, blank: int
) -> Value:
    """PyTorch's gradient has a further term, exp(x), which a log-softmax before the op cancels."""
    b = call.b
    fixed(targets.shape[1], "a number of labels")
    losses = b.op("ctc_loss", [x, targets, frames, labels], call.type, blank=blank)

    def further_term(dy: Value) -> Value:
        counts = b.compare("lt", b.reshape(b.iota(x.shape[0]), (x.shape[0], 1)), frames)
        return b.apply("exp", x) * b.reshape(b.where(counts, dy, 0), (*x.shape[:2], 1))

    return b.custom_gradient(losses, x, further_term) if call.trains else losses


@translates("native_dropout")
def dropout_with_mask(call: Call, x: Value, p: float, train: bool | None) -> list[Value]:
    b = call.b
    if train is False or p == 0:
        return [x, b.full(True, Type("i1", x.shape))]
    kept = b.compare("ge", call.random(x.shape), p)
    scaled = b.cast(b.widen(x) * (1 / (1 - p) if p < 1 else 0), x.dtype)
    return [b.where(kept, scaled, 0), kept]


@translates("dropout")
def dropout(call: Call, x: Value, p: float, train: bool) -> Value:
    return dropout_with_mask(call, x, p, train)[0]
