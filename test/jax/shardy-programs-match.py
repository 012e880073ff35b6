# REQUIRES: jax
# RUN: %python %s %t %S/Inputs/shardy_programs.mlir
"""Each function gives the same on the native engine, as exported StableHLO, and under XLA alone."""

import sys
from pathlib import Path

import jax
import numpy as np
import shardc
from against_jax import integers, mismatch, normal, run
from differential import xla
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from shardc.stablehlo.text import convert

folder, source = map(Path, sys.argv[1:])
folder.mkdir(parents=True, exist_ok=True)
model = folder / "model.mlir"
model.write_text(convert(source))
TYPES = {"f32": np.float32, "bf16": jax.numpy.bfloat16, "i32": np.int32, "i1": np.bool_}


def example(type):
    dtype = np.dtype(TYPES[str(type.element_type)])
    if dtype.kind in "ib":
        return integers(0, 2 if dtype.kind == "b" else 6, *type.shape, dtype=dtype)
    return normal(*type.shape, dtype=dtype)


def without_shardy(op):
    """Shardy's ops and attributes change no value."""
    op = op.operation
    for name in ("sdy.sharding", "arg_attrs", "res_attrs"):
        if name in op.attributes:
            del op.attributes[name]
    if op.name == "sdy.named_computation":
        (body,) = op.regions[0].blocks
        *inner, end = body.operations
        for argument, operand in zip(body.arguments, op.operands, strict=True):
            argument.replace_all_uses_with(operand)
        for moved in inner:
            moved.move_before(op)
        values = list(end.operands)
    elif op.name == "sdy.constant":
        with ir.InsertionPoint(op), op.location:
            values = [stablehlo.constant(op.attributes["value"])]
    elif op.name.startswith("sdy.") and op.name != "sdy.return":
        values = list(op.operands)
    else:
        return ir.WalkResult.ADVANCE
    for result, value in zip(op.results, values, strict=False):
        result.replace_all_uses_with(value)
    op.erase()
    return ir.WalkResult.ADVANCE


with mlir.make_ir_context():
    module = ir.Module.parse(source.read_text())
    module.operation.walk(without_shardy)
    public = [f for f in module.body if "sym_visibility" not in f.attributes]
    inputs = {f.name.value: list(map(example, f.type.inputs)) for f in public}
    results = [
        (f"{f.name.value}.{i}", example(type))
        for f in public
        for i, type in enumerate(f.type.results)
    ]
    plain = str(module)
arguments = [x for listed in inputs.values() for x in listed]
types = tuple(jax.core.ShapedArray(x.shape, x.dtype) for _, x in results)
expected = jax.jit(lambda *x: xla.call_all.bind(*x, text=plain, results=types))(*arguments)

with shardc.load(shardc.compile(model, folder / "model.so")) as library:
    mesh = dict(library.mesh)
    native = [y for name, listed in inputs.items() for y in library[name](*listed).values()]
assert mesh == {"x": 4, "y": 2}, mesh

text = run("shardc-opt", model, xla.PASS)
ports, result_ports, shapes = xla.read_ports(text, mesh)
shares = xla.run_shares(
    text,
    8,
    [np.stack(port.split(x)) for port, x in zip(ports, arguments, strict=True)],
    tuple(type.update(shape=shape) for type, shape in zip(types, shapes, strict=True)),
)
exported = [port.join(y) for port, y in zip(result_ports, shares, strict=True)]

faults = [
    f"{name} {engine}"
    for engine, outputs in [("in a library", native), ("as StableHLO", exported)]
    for (name, _), got, want in zip(results, outputs, map(np.asarray, expected), strict=True)
    if got.shape != want.shape or mismatch(got, want, None).any()
]
assert not faults, faults
