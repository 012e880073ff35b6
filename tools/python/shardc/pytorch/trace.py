"""Names a captured graph's inputs, outputs and variable sizes."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec
from torch.fx import Node
from torch.utils import _pytree

from ..errors import Error
from ..spmd.types import Symbol
from . import autocast, autograd, graph, guards
from .capture import Capture
from .effects import Effects
from .sizes import Sizes, expression

Path = tuple[str | int, ...]

STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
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
    effects: Effects

    @property
    def used(self) -> list[Node]:
        """The stored tensors that the graph reads or updates."""
        return [node for node in self.stored if node.users or node in self.updates]

    @property
    def returned(self) -> list[Any]:
        """The leaves of what the call returns: nodes, and constants such as None."""
        return _user_outputs(self.program)

    def reached_by_gradient(self, output: Node) -> list[Node]:
        """The inputs and stored tensors that autograd would give a gradient of this output."""
        results, stored = self.effects.results
        name = next(name for name, node in self.outputs.items() if node is output)
        given = zip(
            _user_inputs(self.program), _pytree.tree_leaves(self.effects.arguments), strict=True
        )
        tensors = {node: x for node, x in given if node in self.inputs}
        tensors |= {node: stored[name] for node, name in self.stored.items() if name in stored}
        return autograd.reached_by_gradient(
            _by_output_name(results, torch.is_tensor)[name], tensors
        )


def trace(captured: Capture, declared: dict[str, Symbol]) -> Trace:
    """Rewrites the graph so that it can be translated, and names its parts."""
    if captured.entry.is_differentiated:
        autograd.mark_stops(captured.program)
    autocast.insert_casts(captured.program.graph_module)
    program = graph.translatable(captured.program)
    return named(dataclasses.replace(captured, program=program), declared)


def named(captured: Capture, declared: dict[str, Symbol]) -> Trace:
    """Names the graph's parts, and proves what it assumes of the variable sizes."""
    program, entry = captured.program, captured.entry
    stored = {node: spec.target for node, spec in _placeholders(program) if spec.kind in STORED}
    arguments = argument_nodes(program, captured.signature)
    inputs = {node: _dotted(path) for path, node in _leaves(arguments, ()) if _is_tensor(node)}
    sizes = Sizes(declared)
    _declare_sizes(program, inputs, entry.dynamic_shapes, sizes)
    if sizes.symbols:
        shape_env = next(iter(inputs)).meta["val"].fake_mode.shape_env
        guards.check(shape_env, sizes.symbols, program.graph)
    outputs, updates = _outputs(program), _updates(program, stored)
    return Trace(program, sizes, inputs, stored, outputs, updates, captured.effects)


def _placeholders(program: ExportedProgram) -> Iterator[tuple[Node, InputSpec]]:
    nodes = program.graph.find_nodes(op="placeholder")
    return zip(nodes, program.graph_signature.input_specs, strict=True)


def _user_inputs(program: ExportedProgram) -> list[Node]:
    return [node for node, spec in _placeholders(program) if spec.kind == InputKind.USER_INPUT]


def argument_nodes(program: ExportedProgram, signature: inspect.Signature) -> dict[str, Any]:
    """The call's arguments by name, with a node for each leaf."""
    return by_name(signature, *program.call_spec.in_spec.unflatten(_user_inputs(program)))


def _is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)


def by_name(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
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


def _user_outputs(program: ExportedProgram) -> list[Any]:
    return [node for node, spec in _returned(program) if spec.kind == OutputKind.USER_OUTPUT]


def _outputs(program: ExportedProgram) -> dict[str, Node]:
    return _by_output_name(program.call_spec.out_spec.unflatten(_user_outputs(program)), _is_tensor)


def _by_output_name(tree: Any, is_tensor: Callable[[Any], bool]) -> dict[str, Any]:
    leaves = [(path, x) for path, x in _leaves(tree, ()) if is_tensor(x)]
    return {
        _dotted(path) if path and isinstance(path[0], str) else f"result{index}": x
        for index, (path, x) in enumerate(leaves)
    }


def _updates(program: ExportedProgram, stored: Mapping[Node, str]) -> dict[Node, Node]:
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    nodes |= {name: node for node, name in stored.items()}
    returned = _returned(program)
    updates = {nodes[spec.target]: node for node, spec in returned if spec.kind in UPDATES}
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
