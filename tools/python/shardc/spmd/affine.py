"""What is known of integer and boolean tensors that are computed from positions.

Models build their attention masks from `arange`. Knowing that a mask is `query + offset >= key`
turns it into attention's `causal`, and knowing that an index is in range spares its wrap-around.
"""

from collections import Counter
from dataclasses import dataclass, replace

from .graph import Op, Value
from .types import Shape, largest, without_ones

INDEX_TYPES = ("i32", "i64")


@dataclass(frozen=True)
class Affine:
    """Element [i, j, ...] is steps[0] * i + steps[1] * j + ... + constant + the weighted scalars.

    With `test`, the element is whether that sum is at least 0. A dimension of size 1 has step 0.
    """

    steps: tuple[int, ...]
    constant: int = 0
    scalars: frozenset[tuple[Value, int]] = frozenset()
    test: bool = False

    @property
    def uniform(self) -> int | None:
        """The value of all elements, if they have one. Booleans are 0 and 1."""
        return None if any(self.steps) or self.scalars or self.test else self.constant

    def plus(self, other: "Affine", weight: int = 1) -> "Affine":
        scalars = Counter(dict(self.scalars))
        scalars.update({value: weight * count for value, count in other.scalars})
        return Affine(
            tuple(a + weight * b for a, b in zip(self.steps, other.steps, strict=True)),
            self.constant + weight * other.constant,
            frozenset(item for item in scalars.items() if item[1]),
        )

    def negated(self) -> "Affine":
        return Affine((0,) * len(self.steps)).plus(self, -1)

    def shifted(self, amount: int) -> "Affine":
        return replace(self, constant=self.constant + amount)

    def aligned(self, rank: int) -> "Affine":
        return replace(self, steps=(0,) * (rank - len(self.steps)) + self.steps)

    def never_negative(self, shape: Shape) -> bool:
        reach = (step * (largest(size) - 1) for step, size in zip(self.steps, shape, strict=True))
        return not self.scalars and self.constant + sum(min(0, r) for r in reach) >= 0


def uniform(value: Value) -> int | None:
    return value.affine.uniform if value.affine else None


def infer(value: Value) -> Affine | None:
    """The form of a new value, from those of its operands."""
    if value.dtype not in (*INDEX_TYPES, "i1"):
        return None
    form = _of_op(value.op, value.shape)
    if form is None:
        if value.dtype == "i1" or without_ones(value.shape):
            return None
        return Affine((0,) * value.rank, scalars=frozenset({(value, 1)}))
    steps = tuple(step * (size != 1) for step, size in zip(form.steps, value.shape, strict=True))
    form = replace(form, steps=steps)
    if form.test and form.never_negative(value.shape):
        return Affine((0,) * value.rank, 1)
    return form


def _of_op(op: Op, shape: Shape) -> Affine | None:
    rank = len(shape)
    if op.name == "iota":
        return Affine(tuple(int(dim == op.attributes["dim"]) for dim in range(rank)))
    if op.name == "constant" and isinstance(op.attributes["value"], int):
        return Affine((), op.attributes["value"])
    forms = [x.affine for x in op.operands if x.affine]
    if not forms or len(forms) < len(op.operands):
        return None
    first = forms[0]
    match op.name:
        case "add" | "sub" | "compare" if op.operands[0].dtype != "i1":
            total = first.aligned(rank).plus(forms[1].aligned(rank), 1 if op.name == "add" else -1)
            return _compared(op.attributes["predicate"], total) if op.name == "compare" else total
        case "and" if op.types[0].dtype == "i1":
            rest = [form for form in forms if form.uniform != 1] or [first]
            return rest[0].aligned(rank) if len(rest) == 1 else None
        case "not" if first.test:
            return replace(first.negated().shifted(-1), test=True)
        case "cast" if first.uniform in (0, 1) or (op.types[0].dtype == "i64" and not first.test):
            return first
        case "gather" if first.uniform is not None:
            return Affine((0,) * rank, first.constant)
        case "scan" if first.uniform == 0:
            return first
        case "concatenate":
            return _joined(op, forms)
    return _moved(op, first, shape)


def _compared(predicate: str, difference: Affine) -> Affine | None:
    if predicate in ("eq", "ne"):
        if difference.uniform is None:
            return None
        return Affine(difference.steps, int((difference.uniform == 0) == (predicate == "eq")))
    if predicate in ("le", "lt"):
        difference = difference.negated()
    return replace(difference.shifted(-1 if predicate in ("lt", "gt") else 0), test=True)


def _moved(op: Op, form: Affine, shape: Shape) -> Affine | None:
    source = op.operands[0].shape
    match op.name:
        case "broadcast":
            return form.aligned(len(shape))
        case "transpose":
            return replace(form, steps=tuple(form.steps[dim] for dim in op.attributes["dims"]))
        case "reshape" if without_ones(source) == without_ones(shape):
            steps = (step for step, size in zip(form.steps, source, strict=True) if size != 1)
            return replace(form, steps=tuple(next(steps) if size != 1 else 0 for size in shape))
        case "slice" if "step" not in op.attributes and min(op.attributes["start"]) >= 0:
            starts = zip(op.attributes["start"], form.steps, strict=True)
            return form.shifted(sum(start * step for start, step in starts))
    return None


def _joined(op: Op, forms: list[Affine]) -> Affine | None:
    """Pieces that continue one another, such as [first - 1 | positions]."""
    dim = op.attributes["dim"]
    step = max((form.steps[dim] for form in forms), key=abs)
    whole = replace(forms[0], steps=(*forms[0].steps[:dim], step, *forms[0].steps[dim + 1 :]))
    start = 0
    for index, (piece, form) in enumerate(zip(op.operands, forms, strict=True)):
        size = piece.shape[dim]
        expected = whole.shifted(start * step)
        if size == 1:
            expected = replace(expected, steps=(*whole.steps[:dim], 0, *whole.steps[dim + 1 :]))
        if form != expected or (not isinstance(size, int) and index + 1 < len(forms)):
            return None
        start += largest(size)
    return whole
