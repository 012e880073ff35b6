"""Turns a list of calls from `--spmd-export-fx` into an FX graph."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.fx import Graph, GraphModule, Node

from . import arithmetic, attention, collectives, control, custom, layers, pooling, ragged, tensors
from .ports import DTYPES

# The functions that a listing calls as "shardc.NAME".
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module in (
        arithmetic,
        attention,
        collectives,
        control,
        custom,
        layers,
        pooling,
        ragged,
        tensors,
    )
    for name in module.__all__
}


@functools.cache
def _function(target: str) -> Any:
    space, _, name = target.partition(".")
    if space == "shardc":
        return FUNCTIONS[name]
    roots = {"torch": torch, "operator": operator}
    if space in roots:
        return operator.attrgetter(name)(roots[space])
    packet = getattr(getattr(torch.ops, space), name)
    return getattr(packet, "default", packet)


class Reader:
    """Makes this rank's graphs. `result_shapes` are those of its shards of the results."""

    def __init__(self, mesh: DeviceMesh, result_shapes: Sequence[Sequence[int]]) -> None:
        self.groups = collectives.Groups(mesh)
        self.device = torch.device(mesh.device_type)
        self.names: dict[str, Any] = {f"${name}": dtype for name, dtype in DTYPES.items()}
        self.names |= {"$rank": self.groups.rank, "$device": mesh.device_type}
        self.names["$contiguous"] = torch.contiguous_format
        # An object of one entry stands for what this function makes of the entry's value.
        self.makers: dict[str, Callable[[Any], Any]] = {
            "text": lambda text: text,
            "graph": self.module,
            "custom": custom.Tracer(self.device).graph,
            "tensor": self.tensor,
            "result": result_shapes.__getitem__,
            "group": self.groups.name,
            "order": self.groups.order,
            "peers": lambda pair: self.groups.peers(pair[0], pair[1]["axes"]),
            "attention": self.attention_kernel,
        }

    def tensor(self, description: Sequence[Any]) -> torch.Tensor:
        dtype, shape, elements = description
        tensor = torch.tensor(elements, dtype=self.names[dtype], device="cpu").reshape(shape)
        # Fake CUDA tensors need no GPU. The graph moves what is not on its device.
        is_fake = self.device.type == "cuda" and not torch.cuda.is_available()
        return tensor if is_fake else tensor.to(self.device)

    def attention_kernel(self, description: Sequence[Any]) -> str:
        is_causal, *inputs = description
        types = tuple((self.names[dtype], tuple(shape)) for dtype, shape in inputs)
        return attention.choose_kernel(self.device, types, is_causal)

    def module(self, calls: Sequence[Any]) -> GraphModule:
        graph = Graph()
        nodes = dict(self.names)
        attributes: dict[str, Any] = {}

        def read(x: Any) -> Any:
            if type(x) is str:
                return nodes.get(x, x)
            if type(x) is list:
                return list(map(read, x))
            if type(x) is not dict:
                return x
            ((key, value),) = x.items()
            made = self.makers[key](value)
            if not isinstance(made, torch.Tensor | GraphModule):
                return made
            name = f"{key}{len(attributes)}"
            attributes[name] = made
            return graph.create_node("get_attr", name)

        for name, target, listed, keywords in calls:
            args, kwargs = tuple(map(read, listed)), {k: read(x) for k, x in keywords.items()}
            node: Node
            if target == "placeholder":
                node = graph.placeholder(f"v{name[1:]}")
            elif target == "output":
                node = graph.output(tuple(args[0]))
            elif target.endswith("_group_order") and args[1] is None:
                node = args[0]
            elif target[0] == ".":
                node = graph.create_node("call_method", target[1:], args, kwargs, f"v{name[1:]}")
            else:
                function = _function(target)
                node = graph.create_node("call_function", function, args, kwargs, f"v{name[1:]}")
            nodes[name] = node
        return GraphModule(attributes, graph)
