"""Programs with their input data, and their MLIR text."""

import math
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np

FLOATS = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16, "f64": np.float64}
INTEGERS = {f"i{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)}
INTEGERS |= {f"ui{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)}
TYPES = FLOATS | INTEGERS | {"i1": np.bool_}
# Only one maker draws these, since a long chain of ops would round all meaning away.
FP8 = {
    f"f8{name}": getattr(ml_dtypes, f"float8_{name.lower()}")
    for name in ("E4M3FN", "E5M2", "E4M3FNUZ", "E5M2FNUZ")
}
REALS, NUMPY_TYPES = FLOATS | FP8, TYPES | FP8

# A dimension is an int, or a product of variable sizes and at most one constant, as text: "n*2".
DECLARATIONS = """\
spmd.size "n" from 1 to 9
spmd.size "m" from 0 to 6
spmd.size "n1" from 2 to 10 follows "n"
spmd.derived_size "half" = "(n + 1) / 2"
spmd.derived_size "third" = "(n + 2) / 3"
"""


def all_sizes(n, m):
    return {"n": n, "m": m, "n1": n + 1, "half": (n + 1) // 2, "third": (n + 2) // 3}


SMALLEST, LARGEST = all_sizes(1, 0), all_sizes(9, 6)


def factors(dim):
    return [int(word) if word.isdigit() else word for word in str(dim).split("*")]


def product(dims):
    words = [word for dim in dims for word in factors(dim)]
    constant = math.prod(word for word in words if isinstance(word, int))
    names = sorted(word for word in words if isinstance(word, str))
    if not names or constant == 0:
        return constant
    return "*".join(names + [str(constant)] * (constant != 1))


def concrete(shape, sizes):
    if is_fixed(shape):
        return tuple(shape)
    return tuple(math.prod(sizes.get(word, word) for word in factors(dim)) for dim in shape)


def is_fixed(shape):
    return all(isinstance(dim, int) for dim in shape)


def wide(type):
    """The type in which a float computes."""
    return "f64" if type == "f64" else "f32"


def stored(data, type):
    """`data` rounded to an element type."""
    with np.errstate(all="ignore"):
        return np.array(data).astype(NUMPY_TYPES[type])


def widened(data, type):
    """Stored data as the reference takes it."""
    with np.errstate(all="ignore"):
        return data.astype(np.float64) if type in REALS else data


@dataclass(eq=False)
class Value:
    type: str
    shape: tuple

    def __str__(self):
        dims = "".join(f"{dim}x" if isinstance(dim, int) else "?x" for dim in self.shape)
        extent = f", #spmd.extent<[{', '.join(map(str, self.shape))}]>"
        return f"tensor<{dims}{self.type}{'' if is_fixed(self.shape) else extent}>"


@dataclass(eq=False)
class Argument(Value):
    data: np.ndarray
    sharding: str | None = None
    frozen: bool = False


@dataclass
class Result:
    value: Value
    sharding: str | None = None
    updates: Argument | None = None


@dataclass
class Block:
    arguments: list = field(default_factory=list)
    ops: list = field(default_factory=list)
    yields: list = field(default_factory=list)


@dataclass(eq=False)
class Op:
    name: str
    operands: list
    results: list
    attrs: dict = field(default_factory=dict)
    regions: list = field(default_factory=list)
    shardings: list | None = None

    def walk(self):
        yield self
        for region in self.regions:
            for op in region.ops:
                yield from op.walk()

    def uses(self):
        """Its operands, and all that its regions read."""
        for op in self.walk():
            yield from op.operands
            for region in op.regions:
                yield from region.yields


@dataclass
class Program:
    """One function, and the data to call it with."""

    name: str
    arguments: list = field(default_factory=list)
    ops: list = field(default_factory=list)
    results: list = field(default_factory=list)
    sizes: dict = field(default_factory=LARGEST.copy)
    # If set, each element must lie within this many units in the last place.
    ulps: float | None = None
    # Whether values so large or so uncertain that any result would pass make it undefined.
    strict: bool = False
    # The interpreter that has already run it, if any. `replace` leaves that behind.
    interpreted: object = field(default=None, init=False)

    def walk(self):
        return (inner for op in self.ops for inner in op.walk())

    def argument_name(self, argument):
        return f"{self.name}.arg{self.arguments.index(argument)}"

    def __str__(self):
        return Printer().function(self)


class RankNumber(Value):
    """It differs by rank, so a loop that counts up to it has no fixed number of rounds."""


def substituted(program, mapping):
    """A copy of the program in which values stand for others."""

    def values(items):
        return [mapping.get(value, value) for value in items]

    def ops(items):
        return [
            replace(
                op,
                operands=values(op.operands),
                regions=[replace(b, ops=ops(b.ops), yields=values(b.yields)) for b in op.regions],
            )
            for op in items
        ]

    results = [
        replace(r, value=mapping.get(r.value, r.value), updates=mapping.get(r.updates, r.updates))
        for r in program.results
    ]
    return replace(
        program, arguments=list(program.arguments), ops=ops(program.ops), results=results
    )


def joined(items):
    return ", ".join(map(str, items))


class Spelled:
    """An attribute whose `str` is its text."""


def attribute_text(value, op):
    match value:
        case Spelled():
            return str(value)
        case True:
            return "unit"
        case int():
            return f"{value} : i64"
        case float():
            return f"{value:.17e} : f64"
        case str():
            return f'"{value}"'
        case list():
            return f"array<i64{': ' if value else ''}{joined(value)}>"
    literal = str(value.tolist()).lower() if value.dtype == bool else f'"0x{value.tobytes().hex()}"'
    return f"dense<{literal if value.size else ''}> : {op.results[0]}"


def sharding_text(sharding):
    return f"#spmd.sharding<{sharding}>"


def port_text(value, name, sharding, extra):
    attrs = [f'spmd.name = "{name}"', sharding and f"spmd.sharding = {sharding_text(sharding)}"]
    return f"{value} {{{joined(filter(None, [*attrs, extra]))}}}"


class Printer:
    """Prints ops in MLIR's generic form, which is the same for all of them."""

    def __init__(self):
        self.numbers = {}

    def names(self, values):
        return joined(f"%v{self.numbers.setdefault(v, len(self.numbers))}" for v in values)

    def ending(self, keyword, values):
        return f"  {keyword} {self.names(values)} : {joined(values)}\n"

    def region(self, block):
        arguments = joined(f"{self.names([value])}: {value}" for value in block.arguments)
        body = "".join(map(self.op, block.ops)) + self.ending("spmd.yield", block.yields)
        return f"{{\n^entry({arguments}):\n{body}}}"

    def op(self, op):
        attrs = [f"{name} = {attribute_text(value, op)}" for name, value in op.attrs.items()]
        if op.shardings:
            attrs.append(f"sharding = [{joined(map(sharding_text, op.shardings))}]")
        text = f'  {self.names(op.results)} = "spmd.{op.name}"({self.names(op.operands)})'
        if attrs:
            text += f" <{{{joined(attrs)}}}>"
        if op.regions:
            text += f" ({joined(map(self.region, op.regions))})"
        return f"{text} : ({joined(op.operands)}) -> ({joined(op.results)})\n"

    def function(self, program):
        arguments = joined(
            f"{self.names([a])}: "
            + port_text(a, program.argument_name(a), a.sharding, a.frozen and "spmd.frozen")
            for a in program.arguments
        )
        results = joined(
            port_text(
                result.value,
                f"result{i}",
                result.sharding,
                result.updates and f"spmd.updates = {program.arguments.index(result.updates)}",
            )
            for i, result in enumerate(program.results)
        )
        body = "".join(map(self.op, program.ops))
        body += self.ending("return", [result.value for result in program.results])
        return f"func.func @{program.name}({arguments}) -> ({results}) {{\n{body}}}\n"


def module_text(programs, mesh):
    axes = joined(f'"{name}"={size}' for name, size in mesh.items())
    return f"spmd.mesh <[{axes}]>\n{DECLARATIONS}" + "".join(map(str, programs))
