# Softmax, norms, embedding, cross-entropy and attention, with their backward ops and local steps.
# RUN: %python %s %t

import itertools

import numpy as np
from differential.cases import Suite, integers, normal
from differential.program import FLOATS, wide

suite = Suite()
HAS_STEPS = ("f32", "bf16", "f16")  # on f64, the ops are decomposed and never split

for type, (shape, dim) in itertools.product(FLOATS, [((3, 133), -1), ((2, 17, 5), 1), ((), 0)]):
    for name in ("softmax", "log_softmax"):
        case = suite.case(name, type)
        x, grad = case.input(3 * normal(*shape), type), case.input(normal(*shape), type)
        y = case.op(name, x, dim=dim)
        case.op(f"{name}_backward", y, grad, dim=dim)
        case.keep(y)
        if shape and type in HAS_STEPS:
            options = {"dim": dim, "log": name == "log_softmax"}
            stats = case.op("softmax_stats", x, type="f32", dim=dim)
            case.op("softmax_finish", x, stats, **options)
            case.keep(stats)
            stats = case.op("softmax_backward_stats", y, grad, type="f32", **options)
            case.op("softmax_backward_finish", y, grad, stats, **options)

case = suite.case("softmax_of_extremes", ulps=8)
x = case.input([[1e30, 1e30, -1e30], [-np.inf, 2, -np.inf], [-1e4, -1e4, -1e4], [0, np.nan, 1]])
case.op("softmax", x, dim=1)
case.op("softmax_stats", case.input([[-np.inf] * 3, [1, -np.inf, 1]]), dim=1)

rows = normal(3, 600)
rows[:, 7], rows[1, 400], rows[2, 500] = np.inf, np.inf, np.nan
for type in ("f32", "f64"):
    case = suite.case("rows_with_infinity", type, ulps=8)
    x = case.input(rows, type)
    if type in HAS_STEPS:
        case.op("softmax_stats", x, dim=1)
    for name, keeps_infinity in itertools.product(("softmax", "log_softmax"), (False, True)):
        case.op(name, x, dim=1, keeps_infinity=keeps_infinity)

for type, rms in itertools.product(FLOATS, (False, True)):
    case = suite.case("layer_norm", type)
    x, gain, bias = (case.input(normal(*shape), type) for shape in [(2, 3, 77), (77,), (77,)])
    for affine in ([], [gain], [gain, bias]):
        case.op("layer_norm", x, *affine, epsilon=0.3, rms=rms)
    if type in HAS_STEPS:
        case.op("moments", x, type="f32")

case = suite.case("variance_far_from_zero")
x = case.input(1000 + normal(3, 500))
case.op("layer_norm", x, epsilon=1e-5)
case.op("moments", case.input(np.zeros((2, 0))))

for type, policy in itertools.product(FLOATS, [None, "zero", "clamp", "fill"]):
    case = suite.case("embedding", type, policy)
    low, high = (-2, 9) if policy else (0, 7)
    indices = case.input(integers(low, high, 4, 10), "i32" if type == "f32" else "i64")
    case.op(
        "embedding", case.input(normal(7, 21), type), indices, padding_idx=2, out_of_range=policy
    )
    options = {"padding_idx": None if policy == "zero" else 2, "shape": (7, 21)}
    options["out_of_range"] = "drop" if policy in ("zero", "fill") else policy
    case.op("embedding_backward", case.input(normal(4, 10, 21), type), indices, **options)

for type, weighted, smoothing in itertools.product(
    ["f32", "bf16", "f64"], (False, True), (None, 0.3)
):
    for reduction, ignored, policy in [
        ("none", None, None),
        ("sum", 3, "zero"),
        ("mean", 0, "clamp"),
        ("mean", -1, "zero"),
        ("none", -1, "fill"),
    ]:
        case = suite.case("cross_entropy", type, reduction, policy)
        targets = np.array([[0, 3, 36, 5], [-1, 37, 3, -2] if policy else [1, 2, 3, 20]])
        inputs = case.input(2 * normal(2, 4, 37), type), case.input(targets, "i64")
        weights = [case.input(1 + normal(37) ** 2, wide(type))] if weighted else []
        options = {"reduction": reduction, "ignore_index": ignored, "out_of_range": policy}
        options["label_smoothing"] = smoothing
        loss, lse = case.op("cross_entropy", *inputs, *weights, **options)
        grad = case.input(normal(*loss.shape), type)
        case.op("cross_entropy_backward", *inputs, lse, grad, *weights, **options)
        case.keep(lse)
        if not policy:
            case.op(
                "cross_entropy_stats", *inputs, *weights, type=wide(type), label_smoothing=smoothing
            )

case = suite.case("dropped_targets_keep_the_softmax")
logits, targets = case.input(normal(4, 37)), case.input([3, -1, 37, 36], "i32")
_, lse = case.op("cross_entropy", logits, targets, reduction="none", out_of_range="zero")
grad = case.input(normal(4))
case.op("cross_entropy_backward", logits, targets, lse, grad, reduction="none", out_of_range="drop")

case = suite.case("mean_of_no_rows")
inputs = case.input(normal(2, 5)), case.input([-100, -100], "i32")
case.op("cross_entropy", *inputs, reduction="mean", ignore_index=-100)

sizes = {"b": 2, "k": 2, "g": 3, "s": 19, "t": 70, "d": 12, "e": 5}
for type in FLOATS:
    for equation, mask_type, causal, offset in [
        ("sd,td,te->se", None, None, None),
        ("bskgd,btkd,btke->bskge", None, "st", None),
        ("bkgsd,bktd,tbke->sbkge", None, "st", 51),
        ("bsd,td,te->bse", None, "st", -3),  # the first queries see no key
        ("bksd,bktd,bkte,tb->bkse", "i1", None, None),
        ("bksd,bktd,bkte,s->bkse", "i1", None, None),
        ("bksd,bktd,bkte,kst->bkse", type, "st", 4),
        ("bksd,bktd,bkte,bt->bkse", "f32", None, None),
    ]:
        case = suite.case("attention", type, equation)
        terms = equation.split("->")[0].split(",")
        q, k, v, *mask = (normal(*(sizes[letter] for letter in term)) for term in terms)
        inputs = [case.input(data, type) for data in (q, k, v)]
        inputs += [case.input(data > 0 if mask_type == "i1" else data, mask_type) for data in mask]
        inputs += [] if offset is None else [case.input(offset, "i64")]
        options = {"equation": equation, "scale": 0.3, "causal": causal}
        output, lse = case.op("attention", *inputs, **options)
        grad = case.input(normal(*output.shape), type)
        case.op("attention_backward", *inputs, output, lse, grad, **options)
        if type in HAS_STEPS:
            case.op("attention_stats", *inputs, type="f32", **options)
        case.keep(output)
        case.keep(lse)

# Each hidden key has some weight at -1.5. At -300 only those of the queries that see no key do.
for (hiding, mask), constant, type in itertools.product(
    [("fill", ""), ("fill", ",st"), ("causal_bias", "")], (-1.5, -300.0), ("f32", "f64")
):
    case = suite.case("attention", hiding, type)
    inputs = [case.input(normal(2, length, 8), type) for length in (100, 140, 140)]
    inputs += [case.input(np.tri(100, 140, -20) == 0, "i1")] if mask else []
    inputs += [case.input(-3, "i64")]
    options = {
        "equation": f"bsd,btd,bte{mask}->bse",
        "scale": 0.25,
        "causal": "st",
        hiding: constant,
    }
    output, lse = case.op("attention", *inputs, **options)
    case.op(
        "attention_backward", *inputs, output, lse, case.input(normal(2, 100, 8), type), **options
    )
    case.keep(output)

# The scores are small integers, so that rounding meets no near tie. Below -16 they overflow f16.
for type, constant in (("bf16", -512.0), ("f16", -4096.0), ("f16", -65504.0)):
    case = suite.case("attention_with_rounded_scores", type, ulps=64)
    q, k = (case.input(integers(-2, 3, length, 16)) for length in (9, 40))
    v, mask = case.input(1 + normal(40, 3) ** 2), case.input(np.full(40, constant))
    options = {"scale": 1.0, "score_type": type}
    case.op("attention", q, k, v, mask, equation="sd,td,te,t->se", **options)
    options |= {"causal": "st", "causal_bias": constant}
    case.op("attention", q, k, v, case.input(-4, "i64"), equation="sd,td,te->se", **options)
suite.run()
