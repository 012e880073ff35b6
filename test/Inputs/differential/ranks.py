"""The meaning of manual regions: one interpreter for each place along the manual axes, in lockstep."""

import copy
import itertools
import math
from collections import ChainMap
from typing import NamedTuple

import numpy as np

from .program import Op, Spelled, Value, joined, sharding_text
from .reference import Undefined
from .shardings import axis_text, braces


class Axis(NamedTuple):
    """`size` ranks of a mesh axis of `whole`, after a major piece of `major`."""

    name: str
    whole: int
    size: int
    major: int = 1

    @property
    def stride(self):
        return self.whole // self.major // self.size

    def __str__(self):
        return axis_text(self.name, f":({self.major}){self.size}" * (self.size < self.whole))


class Axes(tuple, Spelled):
    def __str__(self):
        return f"#spmd.axes<{braces(self)}>"

    @property
    def ranks(self):
        return math.prod(axis.size for axis in self)

    def position(self, place):
        position = 0
        for axis in self:
            position = position * axis.size + place.get(axis.name, 0) // axis.stride % axis.size
        return position

    def members(self, place):
        """The places of the group that `place` is in."""
        for digits in itertools.product(*(range(axis.size) for axis in self)):
            member = dict(place)
            for axis, digit in zip(self, digits, strict=True):
                own = member.get(axis.name, 0)
                member[axis.name] = own + (digit - own // axis.stride % axis.size) * axis.stride
            yield member


class Boundary(str):
    """A sharding's text, with the manual axes of each dimension and of a pending sum."""

    dims: list
    pending = Axes()


class Boundaries(tuple, Spelled):
    def __str__(self):
        return f"[{joined(map(sharding_text, self))}]"


def knows_ranks(op):
    return op.name in ("manual", "rank") or op.name.startswith("group_")


def combined(function, estimates):
    data = np.asarray(function([estimate.data for estimate in estimates]))
    return estimates[0]._replace(data=data, error=max(estimate.error for estimate in estimates))


def block_of(estimate, dim, axes, place):
    return combined(lambda x: np.split(x[0], axes.ranks, dim)[axes.position(place)], [estimate])


def reduced(rank, kind, value, terms):
    stack = Value(value.type, (len(terms), *value.shape))
    reduction = Op("reduce", [stack], [value], {"kind": kind, "dims": [0]})
    return rank.apply(reduction, [combined(np.stack, terms)])[0]


def collective(op, rank, value, terms):
    """What `rank` gets from the members' `terms`."""
    axes, dim = op.attrs["axes"], op.attrs.get("dim", 0)
    match op.name:
        case "group_permute":
            source = op.attrs["sources"][axes.position(rank.place)]
            return terms[source] if source >= 0 else combined(lambda x: np.zeros_like(x[0]), terms)
        case "group_all_reduce":
            return reduced(rank, op.attrs["kind"], value, terms)
        case "group_reduce_scatter":
            return block_of(reduced(rank, op.attrs["kind"], value, terms), dim, axes, rank.place)
        case "group_all_to_all":
            terms = [block_of(term, op.attrs["split_dim"], axes, rank.place) for term in terms]
    return combined(lambda blocks: np.concatenate(blocks, dim), terms)


def rank_at(ranks, place):
    """While a region is being generated, one rank stands in for all."""
    found = [rank for rank in ranks if rank.place == place or not rank.place.keys() >= place.keys()]
    if not found:
        raise Undefined
    return found[0]


def enter(op, outer, place):
    rank = copy.copy(outer)
    rank.values, rank.history, rank.place = ChainMap({}, outer.values), [], place
    inputs = zip(outer.read(op.operands), op.attrs.get("from", ()), strict=True)
    for argument, (shard, boundary) in zip(op.regions[0].arguments, inputs, strict=True):
        for dim, axes in enumerate(boundary.dims):
            shard = block_of(shard, dim, axes, place)
        rank.values[argument] = shard
    return rank


def assembled(ranks, place, value, boundary, dim=0):
    if dim == len(boundary.dims):
        terms = [rank_at(ranks, at).values[value] for at in boundary.pending.members(place)]
        return reduced(ranks[0], "sum", value, terms) if boundary.pending else terms[0]
    blocks = [
        assembled(ranks, at, value, boundary, dim + 1) for at in boundary.dims[dim].members(place)
    ]
    return combined(lambda x: np.concatenate(x, dim), blocks)


def run_region(op, ranks):
    [body], axes = op.regions, op.attrs["axes"]
    inner = [enter(op, rank, place) for rank in ranks for place in axes.members(rank.place)]
    run_ops(body.ops, inner)
    outputs = list(zip(body.yields, op.shardings, strict=True))
    firsts = [next(axes.members(rank.place)) for rank in ranks]
    return [[assembled(inner, first, *output) for output in outputs] for first in firsts]


def run_body(block, ranks, arguments):
    """Takes and returns a list of values for each rank, by the rank's id."""
    for rank in ranks:
        rank.values.update(zip(block.arguments, arguments[id(rank)], strict=True))
    run_ops(block.ops, ranks)
    return {id(rank): rank.read(block.yields) for rank in ranks}


def run_control_flow(op, ranks):
    state = {id(rank): rank.read(op.operands) for rank in ranks}
    if op.name == "case":
        indices = {key: int(index.data) for key, [index] in state.items()}
        last = len(op.regions) - 1
        for number, branch in enumerate(op.regions):
            chosen = [key for key, i in indices.items() if (i if 0 <= i < last else last) == number]
            taking = [rank for rank in ranks if id(rank) in chosen]
            state |= run_body(branch, taking, dict.fromkeys(chosen, ()))
        return list(state.values())
    while ranks:
        holds = run_body(op.regions[0], ranks, state)
        ranks = [rank for rank in ranks if holds[id(rank)][0].data]
        state |= run_body(op.regions[1], ranks, state)
    return list(state.values())


def results_of(op, ranks):
    """A list of results for each rank."""
    if op.name == "manual":
        return run_region(op, ranks)
    if op.regions:
        return run_control_flow(op, ranks)
    axes, results = op.attrs["axes"], []
    for rank in ranks:
        if op.name == "rank":
            results.append([rank.exact(np.array(axes.position(rank.place), np.int64))])
            continue
        members = [rank_at(ranks, place) for place in axes.members(rank.place)]
        results.append(
            [collective(op, rank, x, [member.values[x] for member in members]) for x in op.operands]
        )
    return results


def run_ops(ops, ranks):
    for op in ops if ranks else ():
        if not any(map(knows_ranks, op.walk())):
            for rank in ranks:
                rank.run(op)
            continue
        for rank, results in zip(ranks, results_of(op, ranks), strict=True):
            rank.values.update(zip(op.results, results, strict=True))
