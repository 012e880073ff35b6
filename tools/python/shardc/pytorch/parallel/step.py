"""Runs a call's planned graphs, as one node of autograd's graph."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.fx import GraphModule

from ...errors import Error
from .. import autocast, autograd, graph
from ..complex_ops import as_real
from ..engine import Port
from . import tensors
from .call import ModuleCall
from .deferred import DeferredTensor
from .plans import Plans, Program
from .traced import Argument, Output

SEEDS = 1 << 62


def run(plans: Plans, call: ModuleCall, compiler: Any) -> Any:
    """`compiler` is the callback of the `torch.compile` around the call, or None."""
    traced = plans.traced
    given = {x: _tensor(x, call, traced.settings.mesh) for x in traced.arguments}
    operands = [_operand(x, tensor, traced.settings.mesh) for x, tensor in given.items()]
    results = ParallelizedModule.apply(plans, compiler, *operands)
    with torch.no_grad():
        for x, update in zip(plans.updated, results[len(traced.outputs) :], strict=True):
            given[x].copy_(update)
    return traced.returned(dict(zip(traced.outputs, results, strict=False)))


def _tensor(argument: Argument, call: ModuleCall, mesh: DeviceMesh) -> torch.Tensor:
    source = argument.source
    if source is None:  # Each rank draws, so that generators that agree go on agreeing.
        return tensors.from_first_rank(torch.randint(SEEDS, (), device="cpu"), mesh)
    if isinstance(source, int | str):
        source = call.leaves[source] if isinstance(source, int) else call.stored[source]
    if source.is_meta:
        raise Error(f"{argument.name} is on the meta device: call to_empty, and give it values")
    return as_real(source)


def _operand(argument: Argument, x: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    """The backward pass and deferred outputs may need the old value of what the call updates."""
    if x.device.type != mesh.device_type:
        return x.to(mesh.device_type)
    return x.clone() if argument.update else x


class ParallelizedModule(torch.autograd.Function):
    """It takes a call's arguments, and returns its outputs and then its updates."""

    @staticmethod
    def forward(context: Any, plans: Plans, compiler: Any, *operands: torch.Tensor) -> Any:
        # A checkpoint around the module calls it again, and must get the same saved values.
        expected = plans.first_guess if autograd.has_saved_tensor_hooks() else plans.expected
        program, mesh = plans.program(expected), plans.traced.settings.mesh
        shards = _shards(operands)
        results, saved = _forward(program, shards, compiler)
        ports = program.graphs.results
        # The user may write to an output, and autograd would not notice that in a DTensor's shard.
        needed = set(map(graph.memory, saved))
        for index in range(len(plans.computed) - len(plans.kept)):
            if graph.memory(results[index]) in needed:
                results[index] = results[index].clone()
        outputs = {
            x: tensors.as_result(result, port, mesh)
            for x, result, port in zip(plans.computed, results, ports, strict=False)
        }
        outputs |= _deferred_outputs(plans, shards, results)
        given = dict(zip(plans.traced.arguments, operands, strict=True))
        updates = [
            _like(given[x], results[index], ports[index])
            for index, x in enumerate(plans.updated, len(plans.computed))
        ]

        context.plans, context.program, context.compiler = plans, program, compiler
        context.set_materialize_grads(False)
        context.mark_non_differentiable(
            *(outputs[x] for x in plans.traced.outputs if not x.reaches), *updates
        )
        # All operands are saved, since another program may have to start from them.
        context.save_for_backward(*operands, *saved)
        return *(outputs[x] for x in plans.traced.outputs), *updates

    @staticmethod
    @torch.compiler.disable
    def backward(context: Any, *cotangents: torch.Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise Error(
                "a parallelized model has no second derivative: call backward without create_graph"
            )
        plans, traced = context.plans, context.plans.traced
        given = {x: dy for x, dy in zip(traced.outputs, cotangents, strict=False) if dy is not None}
        if not given:
            return (None,) * len(context.needs_input_grad)
        saved = list(context.saved_tensors)
        context.maybe_clear_saved_tensors()  # Unless the graph is retained.
        operands, saved = saved[: len(traced.arguments)], saved[len(traced.arguments) :]
        shards = _shards(operands)

        # Zeros would not do for an output without a gradient: they may meet an infinite slope.
        plans.expected = frozenset(given)
        program = plans.program(plans.expected)
        if program is not context.program:
            saved.clear()
            _, saved = _forward(program, shards, context.compiler)

        graphs = program.graphs
        inputs = [saved.pop(0) if x.argument is None else shards[x.argument] for x in graphs.saved]
        for x, port in zip(program.outputs, graphs.arguments[len(shards) :], strict=True):
            inputs.append(tensors.shard_for(given[x], port, traced.settings.mesh).contiguous())
        results = _call(program.backward, [inputs], context.compiler)
        ports = [port for port in graphs.results if port.is_backward]
        gradients = dict(zip(program.differentiated, zip(results, ports, strict=True), strict=True))
        pairs = zip(traced.arguments, operands, strict=True)
        return (
            None,
            None,
            *(_like(operand, *gradients[x]) if x in gradients else None for x, operand in pairs),
        )


def _shards(operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [tensors.local(x).detach().contiguous() for x in operands]


def _like(x: torch.Tensor, shard: torch.Tensor, port: Port) -> torch.Tensor:
    """The update or the gradient of `x`, as the same kind of tensor."""
    return tensors.as_dtensor(shard, port, x.device_mesh) if isinstance(x, DTensor) else shard


def _forward(
    program: Program, shards: list[torch.Tensor], compiler: Any
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The results, and those of the saved values that are not arguments."""
    graphs = program.graphs
    results = _call(graphs.forward, shards, compiler)
    count = len(results) - len(graphs.saved)
    saved = zip(results[count:], graphs.saved, strict=True)
    return results[:count], [x for x, value in saved if value.argument is None]


def _deferred_outputs(
    plans: Plans, shards: list[torch.Tensor], results: list[torch.Tensor]
) -> dict[Output, torch.Tensor]:
    if not plans.deferred:
        return {}
    mesh = plans.traced.settings.mesh
    arguments = {x.value: shard for x, shard in zip(plans.traced.arguments, shards, strict=True)}
    kept = {
        x.value: result
        for x, result in zip(plans.computed, results, strict=False)
        if x in plans.kept
    }
    outputs = {}
    for output, program in plans.deferred.items():
        inputs = [kept[x] if x in kept else arguments[x].clone() for x in program.ingredients]
        compute = functools.partial(_only_result, program.graphs.forward, inputs)
        (port,) = program.graphs.results
        shard = DeferredTensor(compute, port.local_shape, port.dtype, inputs[0].device)
        outputs[output] = tensors.as_result(shard, port, mesh)
    return outputs


@torch.compiler.disable
def _only_result(module: GraphModule, inputs: list[torch.Tensor]) -> torch.Tensor:
    return _call(module, inputs, None)[0]


def _call(module: GraphModule, inputs: list[Any], compiler: Any) -> list[torch.Tensor]:
    """Under `torch.compile` only the graphs are compiled, by the user's back end."""
    with autocast.suspended():
        outer = set_eval_frame(compiler)
        try:
            return list(module.forward(*inputs))
        finally:
            set_eval_frame(outer)
