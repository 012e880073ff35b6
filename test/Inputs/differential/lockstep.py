"""Runs the integer ops that changes of layout become, on all ranks at once. Unlike an engine, it
takes hundreds of ranks, and refuses an index that is out of range.

Every array has a first dimension that counts the ranks.
"""

import re

import numpy as np

from .shares import Port

ELEMENTWISE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda x, y: np.sign(x) * (abs(x) // y),
    "rem": np.fmod,
    "min": np.minimum,
    "and": np.logical_and,
    "max": np.maximum,
    "where": np.where,
    "cast": lambda x: x.astype(np.int64),
    "broadcast": lambda x: x,
}
PREDICATES = {"eq": np.equal, "lt": np.less, "ge": np.greater_equal}


def numbers(text, word):
    return [int(n) for n in re.search(rf"{word} \[(.*?)\]", text)[1].split(",")]


def collective(name, text, x, mesh):
    port = Port("[]", mesh)
    members = np.arange(port.ranks)[:, None]
    for stride, size in port.axes(re.search("over <(.*?)>", text)[1]):
        first = members - members // stride % size * stride
        members = (first[..., None] + stride * np.arange(size)).reshape(port.ranks, -1)
    own = (members == np.arange(port.ranks)[:, None]).argmax(axis=1)
    blocks = (port.ranks, members.shape[1], -1)
    if name == "permute":
        sources = np.array(numbers(text, "sources"))[own]
        received = x[members[np.arange(port.ranks), sources]]
        received[sources < 0] = -1
        return received
    if name in ("all_gather", "all_reduce"):
        return x[members] if name == "all_gather" else x[members].sum(axis=1)
    received = x.reshape(blocks)[members, own[:, None]]
    return received if name == "all_to_all" else received.sum(axis=1)


def evaluate(name, text, inputs, shape, mesh):
    """The result's elements, in any shape or in one that broadcasts."""
    ranks, x = shape[0], inputs[0] if inputs else None
    if name.startswith("group_"):
        return collective(name.removeprefix("group_"), text, x, mesh)
    if name in ELEMENTWISE or name == "compare":
        function = ELEMENTWISE.get(name) or PREDICATES[text.split('"')[1]]
        return function(*(x[:, *[None] * (len(shape) - x.ndim)] for x in inputs))
    match name:
        case "rank":
            return np.arange(ranks)
        case "constant":
            value = re.search("dense<(.*?)>", text)[1].replace("true", "1").strip("[]")
            if value.startswith('"'):
                return np.frombuffer(bytes.fromhex(value[3:-1]), np.int64)
            return np.array(value.split(","), np.int64)
        case "iota":
            return np.arange(shape[1])
        case "reshape":
            return x
        case "transpose":
            return x.transpose(0, *(dim + 1 for dim in numbers(text, "dims")))
        case "slice":
            starts = numbers(text, "start")
            return x[:, *(slice(at, at + n) for at, n in zip(starts, shape[1:], strict=True))]
        case "pad":
            return np.pad(x, [(0, high) for high in [0, *numbers(text, "high")]])
        case "concatenate":
            return np.concatenate(inputs, axis=1)
        case "scan":
            return x.cumsum(axis=1)
        case "gather":
            source, _, output = re.search(r'"(\w+),(\w*)->(\w*)"', text).groups()
            dim = next(dim for dim, letter in enumerate(source) if letter not in output)
            assert inputs[1].min() >= 0, text
            return np.stack([own.take(at, dim) for own, at in zip(*inputs, strict=True)])
        case "scatter":
            x, (updates, places) = x.copy(), inputs[1:]
            kept = (places >= 0) & (places < shape[1])
            x[kept.nonzero()[0], places[kept]] = updates[kept]
            return x
    raise NotImplementedError(name)


def run(function, mesh, whole):
    """The whole result of a localized function that has one argument and one result."""
    head, *lines = function.splitlines()
    argument, result = (Port(extent, mesh) for extent in re.findall("extent<(.*?)>", head))
    values = {"%arg0": argument.split(whole)}
    for line in lines:
        if returned := re.match(r" *return (%\w+)", line):
            return result.join(list(values[returned[1]]))
        value, name, text = re.match(r" *(%\w+) = spmd\.(\w+)(.*)", line).groups()
        inputs = [np.asarray(values[operand]) for operand in re.findall(r"%\w+", text)]
        shape = (result.ranks, *map(int, re.findall(r"(\d+)x", text.rpartition("tensor<")[2])))
        out = evaluate(name, text, inputs, shape, mesh)
        is_small = name in ("constant", "iota") or out.size != np.prod(shape)
        values[value] = np.broadcast_to(out, shape) if is_small else out.reshape(shape)
    raise ValueError("the function does not return")
