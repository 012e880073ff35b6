"""Writes test programs by hand.

suite = Suite({"x": 4})
case = suite.case("softmax")
case.op("softmax", case.input(normal(8, 12), sharding='[{}, {"x"}]'), dim=1)
suite.run()
"""

import re
import sys

import ml_dtypes
import numpy as np

from .harness import Setup, check
from .interpret import Interpreter
from .program import FLOATS, TYPES, Argument, Op, Program, Result, Value, stored, wide, widened

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape)


def integers(low, high, *shape):
    return rng.integers(low, high, shape)


def edge_values(type):
    if type == "i1":
        return stored([0, 1], type)
    if type in FLOATS:
        info = ml_dtypes.finfo(FLOATS[type])
        sizes = [
            0,
            info.tiny,
            1e-4,
            0.3,
            0.5,
            1,
            1.5,
            2,
            2.5,
            3,
            20,
            88,
            100,
            5e4,
            info.max,
            np.inf,
        ]
        return stored([sign * float(size) for size in sizes for sign in (1, -1)] + [np.nan], type)
    info = np.iinfo(TYPES[type])
    near_zero = stored([0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, -1, -2, -7], type)
    return np.concatenate([near_zero, np.array([info.min, info.max - 1, info.max], TYPES[type])])


def along(rank, **axes):
    """The sharding that puts each axis on the given dimension: along(2, x=-1)."""
    dims = ([f'"{axis}"' for axis, at in axes.items() if at % rank == dim] for dim in range(rank))
    return "[" + ", ".join("{" + ", ".join(names) + "}" for names in dims) + "]"


class Case(Program):
    """Returns each value that no op uses."""

    def input(self, data, type="f32", sharding=None):
        self.arguments.append(Argument(type, np.shape(data), stored(data, type), sharding))
        return self.arguments[-1]

    def op(self, name, /, *operands, type=None, shape=None, sharded=None, **attrs):
        """The result has the first operand's type by default, and the reference finds its shape."""
        attrs = {key: a for key, a in attrs.items() if a is not None and a is not False}
        type = type or operands[0].type
        op = Op(name, list(operands), [Value(type, shape or ())], attrs)
        samples = [widened(np.zeros(x.shape, TYPES[x.type]), x.type) for x in operands]
        first, *rest = Interpreter(self.sizes).evaluate(op, samples)
        has_statistics = name in ("attention", "cross_entropy", "normalize")
        types = [wide(type) if has_statistics else type] * len(rest)
        op.results = [Value(type, first.shape)]
        op.results += [Value(t, array.shape) for t, array in zip(types, rest, strict=True)]
        op.shardings = [sharded] if isinstance(sharded, str) else sharded
        self.ops.append(op)
        self.results = [result for result in self.results if result.value not in operands]
        self.results += map(Result, op.results)
        return op.results if rest else op.results[0]

    def keep(self, value, sharding=None):
        self.results.append(Result(value, sharding))


class Suite:
    def __init__(self, mesh=None):
        mesh = mesh or {"x": 1}
        # With next to no latency, small tensors get the plans of large ones.
        self.setup = Setup(mesh, [f"--link={axis}=0.000001,0.001" for axis in mesh])
        self.cases = []

    def case(self, *words, ulps=None):
        name = re.sub(r"\W", "_", "_".join(map(str, [*words, len(self.cases)])))
        self.cases.append(Case(name, ulps=ulps))
        return self.cases[-1]

    def run(self):
        """Works in the folder that the command line names, and exits if a case fails."""
        assert self.cases and all(case.results for case in self.cases)
        failures = check(self.cases, self.setup, sys.argv[1])
        for failure in failures:
            print(f"{failure.program.name}: {failure.kind}\n  {failure.detail}", file=sys.stderr)
        if failures:
            sys.exit(f"{len(failures)} of {len(self.cases)} cases failed")
