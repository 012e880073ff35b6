"""Hinge losses over classes.

Their kernels give no gradient to a class that lies exactly at the margin. Their decompositions may,
and PyTorch has no backward formula for them that can be traced.
"""

from ...spmd.builder import Builder
from ...spmd.graph import Value
from .call import Argument, Call, translates
from .elementwise import relu
from .network import REDUCTIONS


def _rows(b: Builder, x: Value) -> Value:
    """[samples, classes], also for a single sample or class."""
    return b.reshape(x, (1, 1, *x.shape)[-2:])


def _reduced(b: Builder, losses: Value, reduction: int) -> Value:
    """The mean over the classes, and then the reduction over the samples."""
    samples = b.reduce("mean", losses, [1])
    return b.reduce(REDUCTIONS[reduction], samples, [0]) if reduction else samples


@translates("multi_margin_loss")
def multi_margin(
    call: Call,
    x: Value,
    targets: Value,
    power: int = 1,
    margin: Argument = 1,
    weights: Value | None = None,
    reduction: int = 1,
) -> Value:
    b, x = call.b, _rows(call.b, call.b.widen(x))
    targets = b.reshape(targets, (x.shape[0], 1))
    chosen = b.gather(x, [targets], ["nc", "nt"], "nt")
    losses = relu(call, call.tensor(margin, call.wide) - chosen + x)
    losses = losses * losses if power == 2 else losses
    if weights:
        losses *= b.take(b.with_a_dimension(b.widen(weights)), 0, targets)
    return _reduced(b, b.where(b.compare("eq", b.iota(x.shape[1]), targets), 0, losses), reduction)


@translates("multilabel_margin_loss")
def multilabel_margin(call: Call, x: Value, targets: Value, reduction: int = 1) -> Value:
    """A sample's targets end before the first negative one. Each must beat all other classes."""
    b, x, targets = call.b, _rows(call.b, call.b.widen(x)), _rows(call.b, targets)
    samples, classes = x.shape
    listed = b.compare("ge", b.op("scan", [targets], targets.type, kind="min", dim=1), 0)
    chosen = b.gather(x, [b.where(listed, targets, 0)], ["nc", "nt"], "nt")
    # From here on the dimensions are [samples, targets, classes].
    targets, listed, chosen = (
        b.reshape(v, (samples, classes, 1)) for v in (targets, listed, chosen)
    )
    hits = b.apply("and", listed, b.compare("eq", targets, b.iota(classes)))
    counts = b.apply("and", listed, b.apply("not", b.reduce("max", hits, [1], keep=True)))
    losses = b.where(counts, relu(call, 1 - chosen + b.reshape(x, (samples, 1, classes))), 0)
    return _reduced(b, b.reduce("sum", losses, [1]), reduction)
