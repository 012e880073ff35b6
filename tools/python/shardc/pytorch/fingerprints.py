"""Tells whether two traces compute the same values, by hashing how each value is made."""

import hashlib
import operator
from collections import Counter, deque
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils import _pytree

from . import attributes, graph


class Recording:
    """The graph that is being traced, before `torch.export` rewrites it.

    `stored` has the module's parameters and buffers by name, and `values` all else to hash.
    """

    def __init__(self, stored: Mapping[str, torch.Tensor], values: Any) -> None:
        self._tracer = get_proxy_mode().tracer
        self.nodes: dict[int, Node] = {}  # by the id of a tensor among the values
        self._values = describe((stored, values), self._note)  # keeps those ids taken
        self.steps = [(n, n.args, n.kwargs, n.meta.get("val")) for n in self._tracer.graph.nodes]
        by_memory = {graph.memory(x): name for name, x in stored.items()}
        self.names = {
            node: by_memory.get(graph.memory(value))
            for node, _, _, value in self.steps
            if node.op == "placeholder"
        }
        self.constants = {
            node: operator.attrgetter(node.target)(self._tracer.root)
            for node, *_ in self.steps
            if node.op == "get_attr"
        }
        self.memories: dict[Node, Hashable] = {}  # equal for tensors that may share memory
        for node, args, _, _ in self.steps:
            own = id(self.constants[node]) if node in self.constants else node
            self.memories[node] = self.memories[args[0]] if _may_alias(node, args) else own

    def written_constants(self) -> list[Any]:
        """The constants that an op may change in place, also through a view."""
        written = {self.memories[x] for step in self.steps for x in _written(*step[:3])}
        return [x for x in self.constants.values() if id(x) in written]

    def _note(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor) and (slot := get_proxy_slot(x, self._tracer, None)):
            self.nodes[id(x)] = slot.proxy.node
        return x


class Fingerprints:
    """Hashes that are equal for values made by the same ops from the same sources.

    The sources that differ from call to call are the inputs, random numbers and the `changing`
    stored tensors. Their fingerprints include `call`. `known` has those of constants, by id.
    """

    def __init__(
        self,
        recording: Recording,
        call: str,
        changing: Collection[str],
        known: Mapping[int, Hashable],
    ) -> None:
        self._recording, self._known = recording, known
        self._made: dict[Node, Hashable] = {}
        self._written: dict[Hashable, Hashable] = {}  # the last write to each memory
        draws: Counter[Hashable] = Counter()  # of each random op with the same operands
        for index, (node, args, kwargs, value) in enumerate(recording.steps):
            if node.op == "placeholder":
                name = recording.names[node]
                made: Hashable = name if name and name not in changing else (call, index)
            elif node.op == "get_attr":
                made = self._constant(recording.constants[node])
            elif _is_identity(node, args, value):
                made = self._made[args[0]]
            else:
                operands = map_arg((args, kwargs), self._read)
                dtype = getattr(value, "dtype", None)  # Autocast shows only in the type.
                made = _hash((str(node.target), operands, dtype))
                if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
                    draws[made] += 1
                    made = _hash((made, call, draws[made]))
            self._made[node] = made
            self._written |= {recording.memories[x]: made for x in _written(node, args, kwargs)}

    def _read(self, node: Node) -> Hashable:
        written = self._written.get(self._recording.memories[node])
        return (self._made[node], written) if written else self._made[node]

    def _constant(self, x: Any) -> Hashable:
        if id(x) in self._known:
            return self._known[id(x)]
        if not isinstance(x, torch.Tensor) or type(x) is not torch.Tensor or x.is_meta:
            return id(x)
        data = x.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return x.dtype, x.shape, hashlib.sha256(data).digest()

    def _leaf(self, x: Any) -> Hashable:
        if id(x) in self._recording.nodes:
            return self._read(self._recording.nodes[id(x)])
        if isinstance(x, torch.Tensor):
            return self._constant(x)
        is_number = isinstance(x, attributes.SCALARS + graph.SYMBOLIC)
        return repr(example(x) if is_number else type(x))

    def of(self, value: Any) -> Any:
        """The fingerprint of a tensor, number or container, as it was when the call ended."""
        return describe(value, self._leaf)


def describe(value: Any, leaf: Any, parents: tuple[int, ...] = ()) -> Any:
    """Nested tuples in the shape of `value`, with `leaf(x)` for each x that is not a container."""
    if isinstance(value, Mapping):
        items = list(value.items())
    elif isinstance(value, tuple | list | deque | set):
        items = list(enumerate(value))
    elif attributes.is_plain_object(value) and not isinstance(value, torch.nn.Module):
        items = list(vars(value).items())
    else:
        return leaf(value)
    if id(value) in parents:
        return ()
    return tuple((key, describe(x, leaf, (*parents, id(value)))) for key, x in items)


def example(x: Any) -> Any:
    """The value that a symbolic size has for the example arguments."""
    return (x.node.hint or 0) if isinstance(x, graph.SYMBOLIC) else x


def _hash(description: Any) -> bytes:
    return hashlib.sha256(repr(description).encode()).digest()


def _is_identity(node: Node, args: Any, value: Any) -> bool:
    """Whether the op changes nothing, such as `x.to(device)` on a cached tensor."""
    is_conversion = _may_alias(node, args) and graph.op_name(node).startswith("to.")
    return is_conversion and value.dtype == args[0].meta["val"].dtype


def _may_alias(node: Node, args: Any) -> bool:
    """Whether the result may be the first operand, or a view of it."""
    if not args or not isinstance(args[0], Node):
        return False
    returns = node.target._schema.returns if hasattr(node.target, "_schema") else ()
    return node.target is operator.getitem or any(x.alias_info for x in returns)


def _written(node: Node, args: Any, kwargs: Any) -> list[Node]:
    if not graph.mutates(node):
        return []
    return [x for x in _pytree.tree_leaves(kwargs.get("out", args[:1])) if isinstance(x, Node)]
