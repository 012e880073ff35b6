"""Matrix products, all of which become einsum."""

from collections.abc import Sequence
from typing import Any

from ...spmd.builder import LETTERS, Builder
from ...spmd.graph import Value
from ...spmd.types import FP8, HALVES
from ..sizes import Unsupported
from .call import Argument, Call, translates

BATCH = "abcdefghij"


def _project(b: Builder, x: Value, weight: Value, term: str, bias: Value | None) -> Value:
    """Contracts the last dimension of `x` with the letter k of the weight's term."""
    rows = BATCH[: x.rank - 1]
    product = b.einsum([rows + "k", term], rows + term.replace("k", ""), [x, weight])
    return product + bias if bias else product


@translates("linear")
def linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return _project(call.b, x, weight, "nk"[-weight.rank :], bias)


@translates("matmul mm bmm mv dot")
def matmul(call: Call, x: Value, y: Value) -> Value:
    if y.rank <= 2:
        return _project(call.b, x, y, "kn"[: y.rank], None)
    batch = BATCH[: max(x.rank, y.rank) - 2]
    terms = [(batch + "mk")[-x.rank :], (batch + "kn")[-y.rank :]]
    return call.b.einsum(terms, batch + ("mn" if x.rank > 1 else "n"), [x, y])


@translates("addmm baddbmm")
def addmm(
    call: Call, bias: Value, x: Value, y: Value, beta: Argument = 1, alpha: Argument = 1
) -> Value:
    if y.rank == 2 and beta == alpha == 1:
        return _project(call.b, x, y, "kn", bias)
    # Models scale here so that an f16 product does not overflow, so it must not be rounded first.
    # Nor does PyTorch round the scales.
    dtype, batch = "f32" if call.dtype in HALVES else call.dtype, "b"[: y.rank - 2]
    product = call.b.einsum([batch + "mk", batch + "kn"], batch + "mn", [x, y], dtype)
    product *= call.tensor(alpha, dtype)
    return product + call.tensor(bias, dtype) * call.tensor(beta, dtype) if beta else product


@translates("_scaled_mm")
def scaled_mm(
    call: Call,
    x: Value,
    y: Value,
    scale_a: Value,
    scale_b: Value,
    bias: Value | None = None,
    scale_result: Value | None = None,
    *_: Any,
    **_options: Any,
) -> Value:
    """A product of 8-bit floats, with a scale for each operand, or for each row and column."""
    b = call.b
    (rows, _inner), (_inner, columns) = x.shape, y.shape
    if scale_a.shape not in [(), (1,), (1, 1), (rows, 1)]:
        raise Unsupported("a scale for each block")
    if scale_b.shape not in [(), (1,), (1, 1), (1, columns)]:
        raise Unsupported("a scale for each block")
    if scale_result or call.dtype in FP8:
        raise Unsupported("a result that is scaled or has 8 bits")
    product = b.einsum(["mk", "kn"], "mn", [b.cast(x, "bf16"), b.cast(y, "bf16")], "f32")
    product = product * b.cast(scale_a, "f32") * b.cast(scale_b, "f32")
    return product + b.cast(bias, "f32") if bias else product


@translates("einsum")
def einsum(call: Call, equation: str, operands: Sequence[Value], **_options: Any) -> Value:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    spare = "".join(c for c in LETTERS if c not in equation)
    terms, most = [], 0
    for term, x in zip(inputs.split(","), operands, strict=True):
        count = x.rank - len(term.replace("...", ""))
        terms.append(term.replace("...", spare[:count][::-1]))
        most = max(most, count)
        if len(set(terms[-1])) < x.rank:
            raise Unsupported("a letter that repeats within a term")
    output = output.replace("...", spare[:most][::-1])
    dtype = "i32" if call.dtype == "i1" else call.dtype
    return call.b.einsum(terms, output, [call.tensor(x, dtype) for x in operands])
