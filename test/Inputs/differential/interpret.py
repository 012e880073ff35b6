"""Evaluates programs with the reference, and estimates how far rounding may move each value.

A fixed tolerance is either too loose for most random programs or too tight for a few. So each op
is also evaluated on operands that are nudged by their own errors, and the change becomes the
result's error. Gradients come from finite differences.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from . import ranks, reference
from .program import FP8, REALS, Argument, RankNumber, concrete, wide, widened
from .reference import Undefined, is_float

# The relative error of one op. f32 allows for approximated functions and for long sums.
ROUNDING = {"f32": 2**-21, "bf16": 2**-8, "f16": 2**-11, "f64": 2**-48}
UNDERFLOW = {"f32": 1e-30, "bf16": 1e-30, "f16": 2**-24, "f64": 1e-290}
ROUNDING |= {type: float(ml_dtypes.finfo(dtype).eps) / 2 for type, dtype in FP8.items()}
UNDERFLOW |= {type: float(ml_dtypes.finfo(dtype).smallest_subnormal) for type, dtype in FP8.items()}
SLACK = 3  # a value may be off by this many estimated errors
STEP = 1e-4  # of finite differences
# Unequal, so that the two slopes also differ by their error where a function is odd.
STEPS = (2 / 3 * STEP, -4 / 3 * STEP)
NOISE = np.random.default_rng(0).uniform(-1.5, 1.5, 1009)

NEVER_ROUND = {
    *("neg", "abs", "sign", "floor", "ceil", "round", "max", "min", "where", "bitcast", "set"),
    *("constant", "random", "broadcast", "reshape", "transpose", "reverse", "slice", "pad"),
    *("concatenate", "gather", "embedding", "constraint", "stop_gradient", "barrier"),
}
KINKED = {"abs", "max", "min"}
STEEP_AT_ZERO = {"cbrt", "sign"}  # where any step finds a finite slope
MAY_BE_EXTREME = {
    *("constant", "where", "gather", "embedding"),
    *("log_softmax", "cross_entropy", "attention"),
}


class Estimate(NamedTuple):
    data: np.ndarray
    error: float = 0  # of the worst element


def magnitude(x):
    return float(np.abs(x).max(initial=0, where=np.isfinite(x)))


def distance(x, y):
    """The largest difference; equal infinities and two NaNs have none."""
    if not is_float(x):
        return np.inf if (x != y).any() else 0
    if not np.isnan(largest := np.abs(x - y).max(initial=0)):
        return float(largest)
    differs = (x != y) & ~(np.isnan(x) & np.isnan(y))
    largest = np.abs(x[differs] - y[differs]).max(initial=0)
    return np.inf if np.isnan(largest) else float(largest)


def kind_of(op):
    return op.attrs.get("kind", op.name)


def margin(op, arrays):
    """How far the operands are from a jump that nudging them might step over."""
    if op.name == "compare":
        return np.abs(arrays[0] - arrays[1]).min(initial=np.inf)
    if op.name in ("argmax", "argsort"):
        dim = op.attrs.get("dim", -1)
        return np.diff(np.sort(arrays[0], dim), axis=dim).min(initial=np.inf) / 2
    if op.name == "searchsorted":
        return np.abs(np.subtract(*reference.rows_beside_values(*arrays))).min(initial=np.inf)
    if op.name == "pool_argmax":
        return np.diff(np.sort(arrays[0], None)).min(initial=np.inf) / 2
    # A remainder shrinks with its divisor, and then turns into NaN at zero.
    if op.name == "rem" or (op.name == "cast" and op.results[0].type == "i1"):
        return np.abs(arrays[-1]).min(initial=np.inf)
    return 0 if op.name == "bitcast" else np.inf


def shows_sign_of_zero(op, arrays):
    """Adding up a pending sum turns -0 into 0."""
    return op.name in ("bitcast", "atan2") and is_float(arrays[0]) and (arrays[0] == 0).any()


def may_overflow_midway(op, arrays):
    """Whether a product meets infinity before its small factors depends on their order."""
    if op.name != "reduce" or kind_of(op) != "product" or not is_float(arrays[0]):
        return False
    growth = np.log(np.maximum(np.abs(arrays[0]), 1)).sum(tuple(op.attrs["dims"]))
    return (growth > np.log(np.finfo(np.float32).max)).any()


def is_differentiable(op):
    if op.name == "while":  # only with a fixed number of rounds
        return not any(
            isinstance(value, Argument | RankNumber) for value in op.regions[0].ops[0].operands
        )
    if op.name == "manual":  # whose ranks' values are gone by the time that these need them
        needs_values = {"stop_gradient", *STEEP_AT_ZERO}
        return not any(i.name in needs_values or "padding_idx" in i.attrs for i in op.walk())
    return op.name not in ("gradient", "attention_backward", "cross_entropy_backward")


class Interpreter:
    """Computes values alone."""

    def __init__(self, sizes, values=()):
        self.sizes = sizes
        self.values = dict(values)
        self.history = []  # the ops that have run, without those in regions that have ended
        self.place = {}  # along the manual axes

    exact = Estimate

    def read(self, values):
        return [self.values[value] for value in values]

    def run(self, op):
        operands = self.read(op.operands)
        if ranks.knows_ranks(op):
            [results] = ranks.results_of(op, [self])
        elif op.name == "while":
            while self.run_block(op.regions[0], operands)[0].data:
                operands = self.run_block(op.regions[1], operands)
            results = operands
        elif op.name == "case":
            index = int(operands[0].data)
            results = self.run_block(op.regions[index if 0 <= index < len(op.regions) else -1], [])
        else:
            results = self.apply(op, operands)
        self.values.update(zip(op.results, results, strict=True))
        self.history.append(op)

    def run_block(self, block, arguments):
        self.values.update(zip(block.arguments, arguments, strict=True))
        start = len(self.history)
        for op in block.ops:
            self.run(op)
        del self.history[start:]
        return self.read(block.yields)

    def evaluate(self, op, arrays):
        first = op.results[0]
        operand_type = op.operands[0].type if op.operands else None
        call = reference.Call(
            concrete(first.shape, self.sizes), first.type, operand_type, self.sizes
        )
        return reference.evaluate(op.name, call, arrays, op.attrs)

    def apply(self, op, operands):
        return list(map(Estimate, self.evaluate(op, [operand.data for operand in operands])))


class Replay(Interpreter):
    """Runs ops again after an input has changed. What gets no gradient keeps its first value."""

    def __init__(self, first):
        super().__init__(first.sizes, first.values)
        self.first = first

    def apply(self, op, operands):
        if op.name == "stop_gradient":
            return self.first.read(op.results)
        if op.name == "embedding" and "padding_idx" in op.attrs:
            table, row = operands[0].data.copy(), op.attrs["padding_idx"]
            table[row : row + 1] = self.first.values[op.operands[0]].data[row : row + 1]
            operands = [Estimate(table), operands[1]]
        return super().apply(op, operands)


class Estimator(Interpreter):
    """Computes errors too. If `strict`, a value that could not tell right from wrong is Undefined."""

    def __init__(self, sizes, strict):
        super().__init__(sizes)
        self.strict = strict

    def bind(self, argument):
        self.values[argument] = Estimate(widened(argument.data, argument.type))

    def apply(self, op, operands):
        with np.errstate(all="ignore"):
            if op.name == "gradient":
                results = [self.gradient(op.operands[0], value) for value in op.operands[1:]]
            else:
                results = self.estimate(op, operands)
        if self.strict:
            self.require_checkable(op, operands, results)
        return results

    def require_checkable(self, op, operands, results):
        arrays = [operand.data for operand in operands]
        if shows_sign_of_zero(op, arrays) or may_overflow_midway(op, arrays):
            raise Undefined
        for data, error in results:
            size = magnitude(data) if is_float(data) else 0
            if not error <= 0.08 * max(size, 0.1):
                raise Undefined
            # An overflow or a pole depends on rounding, but an operand's infinity may pass through.
            inherits = any(np.isinf(x.data).any() for x in operands) and not np.isnan(data).any()
            is_moderate = size <= 1000 and (inherits or np.isfinite(data).all())
            if not is_moderate and op.name not in MAY_BE_EXTREME:
                raise Undefined

    def estimate(self, op, operands):
        arrays = [operand.data for operand in operands]
        results = self.evaluate(op, arrays)
        uncertainty = sum(operand.error for operand in operands)
        if uncertainty and not margin(op, arrays) > SLACK * uncertainty:
            raise Undefined
        rounds = kind_of(op) not in NEVER_ROUND and op.results[0].type in REALS
        errors = np.zeros(len(results))
        for i, (value, (data, error)) in enumerate(zip(op.operands, operands, strict=True)):
            if value.type in REALS and (error or rounds):
                # Rounding the operands stands in for rounding partial results, which may cancel.
                size = np.abs(np.where(np.isfinite(data), data, 0))
                nudge = error + rounds * ROUNDING[value.type] * size
                errors += self.sensitivity(op, arrays, results, i, nudge)
                errors += rounds * ROUNDING[wide(value.type)] * size.max(initial=0)
        if sum(operand.error > 0 for operand in operands) > 1:  # a product of two near-zeros
            nudged = [
                np.asarray(data + SLACK * error) if error else data for data, error in operands
            ]
            errors = np.maximum(errors, self.changes(op, nudged, results))
        for i, (value, data) in enumerate(zip(op.results, results, strict=True)):
            if rounds:
                errors[i] += ROUNDING[value.type] * magnitude(data) + UNDERFLOW[value.type]
        return list(map(Estimate, results, errors))

    def changes(self, op, nudged, results):
        return np.array(list(map(distance, results, self.evaluate(op, nudged)))) / SLACK

    def sensitivity(self, op, arrays, results, index, nudge):
        changes = np.zeros(len(results))
        step = SLACK * nudge
        for direction in (1, -1, *np.resize(NOISE, (2, *arrays[index].shape))):
            nudged = list(arrays)
            nudged[index] = np.asarray(arrays[index] + step * direction)
            changes = np.maximum(changes, self.changes(op, nudged, results))
        return changes

    def path(self, source, loss):
        """The ops that lie between two values."""
        changed, needed, path = {source}, {loss}, []
        for op in self.history:
            if not changed.isdisjoint(op.uses()):
                changed.update(value for value in op.results if value.type in REALS)
                path.append(op)
        for op in reversed(list(path)):
            if needed.isdisjoint(changed.intersection(op.results)):
                path.remove(op)
            else:
                needed.update(op.uses())
        return path

    def gradient(self, loss, source):
        path = self.path(source, loss)
        ops = [inner for op in path for inner in op.walk()]
        seen = self.read(v for op in path for v in op.operands + op.results if v.type in REALS)
        relative = max((e.error / max(magnitude(e.data), 0.1) for e in seen), default=0)
        # Coarse rounding may land on the other side of a kink that a step does not reach.
        has_kink = any(kind_of(op) in KINKED for op in ops)
        if not all(map(is_differentiable, ops)) or (has_kink and relative > STEPS[0]):
            raise Undefined
        steep = {op.operands[0] for op in ops if op.name in STEEP_AT_ZERO} & self.values.keys()
        if any((np.abs(x.data) < STEP).any() for x in self.read(steep) if is_float(x.data)):
            raise Undefined

        origin, replay = self.values[source].data, Replay(self)
        slopes = np.zeros((2, *origin.shape))
        for side, *index in np.ndindex(slopes.shape):
            moved, step = origin.copy(), STEPS[side]
            moved[*index] += step
            replay.values[source] = Estimate(moved)
            for op in path:
                replay.run(op)
            slopes[side, *index] = (replay.values[loss].data - self.values[loss].data) / step
        gradient = np.asarray((2 * slopes[0] + slopes[1]) / 3)  # in which the curvature cancels
        size = max(magnitude(gradient), 1)
        bend = distance(np.asarray(slopes[0]), np.asarray(slopes[1]))
        rounding = len(ops) * max(ROUNDING.get(v.type, 0) for v in (source, loss))
        return Estimate(
            gradient, bend * (1 + relative / STEP) + (relative + rounding + 1e-6) * size
        )


def interpret(program):
    interpreter = Estimator(program.sizes, program.strict)
    for argument in program.arguments:
        interpreter.bind(argument)
    if program.ulps is not None:
        interpreter = Interpreter(program.sizes, interpreter.values)
    for op in program.ops:
        interpreter.run(op)
    return interpreter
