"""The engine that runs `--spmd-export-stablehlo`'s output with XLA, on CPU devices."""

import math

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import Mesh, PartitionSpec
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from .harness import ToolFailed
from .program import NUMPY_TYPES
from .shares import Port

PASS = "--spmd-export-stablehlo"
# XLA's own passes all run, but not LLVM's.
FAST_COMPILATION = {"xla_backend_optimization_level": 0}

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_enable_x64", True)

call_all = Primitive("call_all")
call_all.multiple_results = True
call_all.def_abstract_eval(lambda *args, text, results: results)


def lower_call_all(context, *arguments, text, results):
    """Calls each public function of the module, on as many of the arguments as it takes."""
    module, arguments, outputs = ir.Module.parse(text), iter(arguments), []
    for source in module.body:
        function = source.clone(ir.InsertionPoint(context.module_context.module.body))
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        if "sym_visibility" in source.attributes and source.visibility.value == "private":
            continue
        own = [next(arguments) for _ in function.type.inputs]
        outputs += func.CallOp(list(function.type.results), function.name.value, own).results
    return outputs


mlir.register_lowering(call_all, lower_call_all)


def read_ports(text, mesh):
    """The arguments of all functions, their results, and the shapes of the results' shares."""
    ports, shapes = {"arg_attrs": [], "res_attrs": []}, []
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        for function in module.body:
            for side, found in ports.items():
                listed = dict(function.attributes).get(side, [])
                found += [Port(attrs["shardc.extent"].value, mesh) for attrs in listed]
            shapes += [tuple(ir.RankedTensorType(type).shape) for type in function.type.results]
    return *ports.values(), shapes


def run_shares(text, ranks, arguments, results):
    """Takes and returns tensors whose first dimension counts the ranks."""

    def on_each_rank(*shares):
        outputs = call_all.bind(*(share[0] for share in shares), text=text, results=results)
        return [output[None] for output in outputs]

    mesh, spec = Mesh(jax.devices()[:ranks], "ranks"), PartitionSpec("ranks")
    mapped = jax.shard_map(on_each_rank, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return list(map(np.asarray, jax.jit(mapped, compiler_options=FAST_COMPILATION)(*arguments)))


def run(text, mesh, programs):
    """For each result of each program, its Port and all ranks' shares."""
    try:
        arguments, results, shapes = read_ports(text, mesh)
        data = [argument.data for program in programs for argument in program.arguments]
        types = [
            NUMPY_TYPES[result.value.type] for program in programs for result in program.results
        ]
        outputs = run_shares(
            text,
            math.prod(mesh.values()),
            [np.stack(port.split(x)) for port, x in zip(arguments, data, strict=True)],
            tuple(map(jax.core.ShapedArray, shapes, map(np.dtype, types))),
        )
    except (ir.MLIRError, jax.errors.JaxRuntimeError) as error:
        raise ToolFailed("XLA refuses the program", str(error)[:3000]) from None
    finally:
        jax.clear_caches()
    return list(zip(results, outputs, strict=True))
