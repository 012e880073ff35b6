# The gradient of every differentiable op, compiled and run, against finite differences of the
# float64 reference.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, integers, normal
from differential.makers import BINARY, SPECIAL, UNARY
from differential.program import Op, Result, Value

suite = Suite()


def check(name, /, *operands, **attrs):
    """Differentiates a random mix of the op's results by each float operand."""
    case = suite.case(name, *(value for value in attrs.values() if isinstance(value, str)))
    types = {"f": "f32", "i": "i64", "b": "i1"}
    inputs = [case.input(x, types[np.asarray(x).dtype.kind]) for x in operands]
    wrt = [x for x in inputs if x.type == "f32"]
    outputs = case.op(name, *inputs, type=attrs.pop("type", "f32"), **attrs)
    loss = case.input(0)
    for y in outputs if isinstance(outputs, list) else [outputs]:
        terms = case.op("mul", case.op("cast", y, type="f32"), case.input(normal(*y.shape)))
        terms = case.op("add", terms, case.input(8))  # a sum that cancels would widen the tolerance
        total = case.op("reduce", terms, kind="sum", dims=list(range(len(y.shape))))
        loss = case.op("add", loss, total)
    gradient = Op("gradient", [loss, *wrt], [Value(x.type, x.shape) for x in wrt])
    case.ops.append(gradient)
    case.results = list(map(Result, gradient.results))


def positive(*shape):
    return 0.5 + np.abs(normal(*shape))


def with_zeros(x):
    x[0, 1] = x[1, 0] = x[1, 2] = 0
    return x


for name, types in UNARY.items():
    if "f32" in types:
        check(name, (positive if name.startswith(("log", "sqrt", "rsqrt")) else normal)(7))
for name, types in BINARY.items():
    if "f32" in types:
        check(name, 3 * (positive if name == "pow" else normal)(3, 1), positive(2, 1, 4))
for name, (low, high) in SPECIAL.items():
    check(name, np.linspace(low, high, 7))
for name in ("sinh", "asinh", "erfinv", "erfcx", "i1e"):  # whose formulas take the sign of x
    check(name, np.array([-0.5, 0, 0.5]))
check("where", normal(3, 4) > 0, normal(4), normal(3, 1))
check("lerp", normal(3, 1), normal(4), normal(3, 4))
check("cast", normal(3), type="f16")
check("constraint", normal(3), sharded="[{}]")
check("barrier", normal(3))
check("stop_gradient", normal(3))

check("broadcast", normal(3, 1), shape=(2, 3, 4))
check("reshape", normal(3, 4), shape=(2, 6))
check("transpose", normal(2, 3, 4), dims=[2, 0, 1])
check("reverse", normal(3, 4), dims=[-1])
check("slice", normal(5, 8), start=[-3, 1], step=[1, 3], shape=(2, 3))
check("concatenate", normal(2, 3), normal(2, 1), normal(2, 2), dim=-1)
check("pad", normal(3, 4), normal(), low=[1, -1], high=[2, 1], interior=[1, 0], shape=(8, 4))

check("einsum", normal(2, 3, 4), normal(2, 5, 4), equation="bmk,bnk->nbm")
check("einsum", normal(2, 3), normal(3, 4), normal(4, 5), equation="ab,bc,cd->a")
check("reduce", normal(3, 4), kind="mean", dims=[0])
for kind in ("sum", "product", "max", "min"):
    values = with_zeros if kind == "product" else np.asarray
    check("reduce", values(normal(3, 4)), kind=kind, dims=[1])
    for reverse in (False, True):
        check("scan", values(normal(3, 4)), kind=kind, dim=1, reverse=reverse)

beyond = np.array([2, -1, 0, 2, 5, 3])
for kind in ("set", "sum", "product", "max", "min"):
    for policy in ("drop", "clamp"):
        operands = normal(4, 3), normal(6, 3), beyond
        check("scatter", *operands, kind=kind, equation="vd,t->td", out_of_range=policy)
for policy in ("zero", "clamp"):
    check("gather", normal(3, 4), beyond, equation="dv,t->td", shape=(6, 3), out_of_range=policy)
    check("embedding", normal(4, 3), beyond, out_of_range=policy, padding_idx=2)
check("embedding_backward", normal(6, 3), beyond, shape=(4, 3), out_of_range="drop", padding_idx=2)

for mode in ("linear", "cubic"):
    for padding in ("zeros", "border", "reflection"):
        check("grid_sample", normal(1, 2, 3, 4), normal(1, 4, 2), mode=mode, padding=padding)
labels = np.array([[1, 1], [2, 1], [2, 0]]), np.array([4, 3, 2]), np.array([2, 2, 1])
check("ctc_loss", normal(4, 3, 3), *labels, blank=0)

for name in ("softmax", "log_softmax"):
    for dim in (0, -1):
        check(name, normal(3, 4), dim=dim)
        check(f"{name}_backward", normal(3, 4), normal(3, 4), dim=dim)
for rms in (False, True):
    for count in range(3):
        check("layer_norm", normal(2, 3, 5), *normal(count, 5), epsilon=0.125, rms=rms)
for reduction in ("none", "sum", "mean"):
    check("cross_entropy", normal(6, 4), integers(0, 4, 6), reduction=reduction)
    options = {"ignore_index": -1, "label_smoothing": 0.125, "out_of_range": "zero"}
    check("cross_entropy", normal(6, 4), beyond, positive(4), reduction=reduction, **options)

heads = normal(3, 2, 2, 4), normal(5, 2, 4), normal(5, 2, 3)
check("attention", *heads, equation="skgd,tkd,tke->skge", scale=0.5)
check("attention", *heads, np.int64(2), equation="skgd,tkd,tke->skge", scale=0.5, causal="st")
for mask in (normal(2, 5), np.arange(10).reshape(2, 5) % 3 != 1):
    check("attention", *heads, mask, equation="skgd,tkd,tke,gt->kgse", scale=0.5, causal="st")
for hiding in ({"fill": -0.5}, {"causal_bias": -0.5}):
    options = {"equation": "skgd,tkd,tke->skge", "scale": 0.5, "causal": "st", **hiding}
    check("attention", *heads, np.int64(-1), **options)
suite.run()
