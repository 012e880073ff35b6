"""Runs `torch.export` on an entry, and names the graph's inputs, outputs and variable sizes."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, OutputSpec
from torch.fx import Node
from torch.utils import _pytree

from ..entry import Entry
from ..errors import Error
from ..huggingface import conventions
from ..spmd.types import Symbol
from . import autograd, graph, guards
from .sizes import Sizes, expression
from .stand_ins import stand_in

Path = tuple[str | int, ...]

UPDATES = (
    OutputKind.BUFFER_MUTATION,
    OutputKind.PARAMETER_MUTATION,
    OutputKind.USER_INPUT_MUTATION,
)


@dataclasses.dataclass
class Trace:
    program: ExportedProgram
    sizes: Sizes
    inputs: dict[Node, str]
    stored: dict[Node, str]  # parameters, buffers and constants, by PyTorch's name
    outputs: dict[str, Node]
    updates: dict[Node, Node]  # the new value of a stored tensor

    @property
    def used(self) -> list[Node]:
        """The stored tensors that the graph reads or updates."""
        return [node for node in self.stored if node.users or node in self.updates]


def trace(module: torch.nn.Module, entry: Entry, declared: dict[str, Symbol]) -> Trace:
    method = getattr(module, entry.method, None)
    if not callable(method):
        raise Error(f"{type(module).__name__} has no method {entry.method!r}")
    if not isinstance(entry.args, tuple | list):
        raise Error(f"the example arguments must be a tuple, not a {type(entry.args).__name__}")
    # Fresh tensors, since one that is given twice would be traced as one input.
    args, kwargs = _pytree.tree_map_only(
        torch.Tensor, lambda x: stand_in(x.detach()), (tuple(entry.args), dict(entry.kwargs))
    )
    with _calling(module, entry):
        try:
            program = torch.export.export(
                module,
                args,
                kwargs,
                dynamic_shapes=entry.dynamic_shapes,
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )
        except Exception as error:
            raise Error(f"torch.export cannot trace {entry.method}: {error}") from error
    if entry.optimizer is not None:
        autograd.mark_stops(program)
    program = graph.translatable(program)

    placeholders = program.graph.find_nodes(op="placeholder")
    specs = list(zip(placeholders, program.graph_signature.input_specs, strict=True))
    stored = {node: spec.target for node, spec in specs if spec.kind != InputKind.USER_INPUT}
    given = [node for node in placeholders if node not in stored]
    args, kwargs = program.call_spec.in_spec.unflatten(given)
    arguments = _by_name(inspect.signature(method), args, kwargs)
    inputs = {node: _dotted(path) for path, node in _leaves(arguments, ()) if _is_tensor(node)}
    sizes = Sizes(declared)
    _declare_sizes(program, inputs, entry.dynamic_shapes, sizes)
    if sizes.symbols:
        guards.check(next(iter(inputs)).meta["val"].fake_mode.shape_env, sizes.symbols)
    return Trace(program, sizes, inputs, stored, _outputs(program), _updates(program, stored))


@contextmanager
def _calling(module: torch.nn.Module, entry: Entry) -> Iterator[None]:
    with ExitStack() as stack:
        if entry.method != "forward":
            stack.enter_context(_as_forward(module, getattr(module, entry.method)))
        if entry.optimizer is not None:
            stack.enter_context(conventions.plain_activations())
            stack.enter_context(autograd.recording(module))
        # A Hugging Face model returns its cache by default, which is not a tensor.
        configs = (getattr(part, "config", None) for part in module.modules())
        for config in configs:
            if getattr(config, "use_cache", False):
                stack.enter_context(mock.patch.object(config, "use_cache", False))
        yield


def _as_forward(module: torch.nn.Module, method: Any) -> Any:
    """`torch.export` traces only `forward`. The method may in turn call the real one."""
    forward = module.forward

    def call(*args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(module, "forward", forward):
            return method(*args, **kwargs)

    call.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
    return mock.patch.object(module, "forward", call)


def _is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)


def _by_name(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        spread = signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD
        arguments |= value if spread else {name: value}
    return arguments


def _leaves(tree: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    children: Any
    if isinstance(tree, Mapping):
        children = tree.items()
    elif isinstance(tree, tuple | list):
        children = zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True)
    elif dataclasses.is_dataclass(tree):
        children = vars(tree).items()
    else:
        yield path, tree
        return
    for key, child in children:
        yield from _leaves(child, (*path, key))


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _returned(program: ExportedProgram) -> Iterator[tuple[Node, OutputSpec]]:
    nodes = program.graph.output_node().args[0]
    return zip(nodes, program.graph_signature.output_specs, strict=True)


def _outputs(program: ExportedProgram) -> dict[str, Node]:
    nodes = [node for node, spec in _returned(program) if spec.kind == OutputKind.USER_OUTPUT]
    leaves = [
        (p, n) for p, n in _leaves(program.call_spec.out_spec.unflatten(nodes), ()) if _is_tensor(n)
    ]
    return {
        _dotted(path) if path and isinstance(path[0], str) else f"result{index}": node
        for index, (path, node) in enumerate(leaves)
    }


def _updates(program: ExportedProgram, stored: Mapping[Node, str]) -> dict[Node, Node]:
    by_name = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    by_name |= {name: node for node, name in stored.items()}
    returned = _returned(program)
    updates = {by_name[spec.target]: node for node, spec in returned if spec.kind in UPDATES}
    for node in program.graph.nodes:
        if target := graph.overwritten_input(program, node):
            updates[target] = node
    for target in updates.keys() - stored.keys():
        raise Error(f"the model changes its input {target.name} in place: make that a buffer")
    return updates


def _declare_sizes(
    program: ExportedProgram, inputs: Mapping[Node, str], dynamic_shapes: Any, sizes: Sizes
) -> None:
    """PyTorch numbers its symbols, so each takes the name of a `Dim` with its bounds and place."""
    names = dict.fromkeys(name.partition(".")[0] for name in inputs.values())
    dims = {}
    for path, dim in _leaves(dynamic_shapes, ()):
        if isinstance(dim, torch.export.Dim):
            # A tuple goes by position, which is right unless a number precedes a tensor.
            head = path[0] if isinstance(path[0], str) else [*names, ""][min(path[0], len(names))]
            dims[_dotted((head, *path[1:]))] = getattr(dim, "root", dim)
    for node, name in inputs.items():
        for index, size in enumerate(map(expression, node.meta["val"].shape)):
            for symbol in size.free_symbols if isinstance(size, sympy.Expr) else ():
                bounds, place = program.range_constraints[symbol], f"{name}.{index}"
                if not isinstance(bounds.upper, sympy.Integer):
                    raise Error(f"dimension {index} of {name} has no bound: give its Dim a max")
                size_name = dims[place].__name__ if place in dims else place
                sizes.declare(symbol, size_name, max(int(bounds.lower), 1), int(bounds.upper))
