"""Writes each program of the corpus to a folder, with what JAX (Shardy and XLA) makes of it.

usage: python -m bench.corpus.export FOLDER [NAME ...]

FOLDER/NAME/model.mlir            StableHLO with Shardy annotations, in generic form
FOLDER/NAME/inputs.safetensors    arg0, arg1, ... (whole tensors)
FOLDER/NAME/expected.safetensors  result0, result1, ... computed on one device
FOLDER/NAME/xla.json              XLA's collectives, bytes sent, memory and compile time

Without names it writes all. Large programs get no data, and edge cases no xla.json.
"""

import json
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir import ir
from safetensors.numpy import save_file

from . import xla
from .architectures import ARCHITECTURES
from .edge_cases import EDGE_CASES
from .hints import hinting
from .neighbours import NEIGHBOURS
from .programs import LARGE, PROGRAMS, Arg, Program, specs
from .sizes import LARGE_SIZES, SIZES
from .workloads import WORKLOADS

# With XLA's plans.
COMPARED = PROGRAMS | LARGE | ARCHITECTURES | SIZES | LARGE_SIZES | WORKLOADS | NEIGHBOURS
EVERYTHING = COMPARED | EDGE_CASES
MOST_DEVICES = 64


def lower(
    program: Program, hints: bool = False, devices: Sequence[Any] = (), jit: Any = jax.jit
) -> Any:
    devices = devices or jax.devices()[: math.prod(program.mesh.values())]
    mesh = Mesh(np.array(devices).reshape(*program.mesh.values()), tuple(program.mesh))
    inputs, results = jax.tree.map(
        lambda spec: NamedSharding(mesh, spec), (specs(program.args), program.results)
    )
    abstract = jax.tree.map(
        lambda arg: jax.ShapeDtypeStruct(arg.shape, np.int32 if arg.below else np.float32),
        program.args,
    )
    # JAX keeps a function's trace, which would hide the hints.
    fn = partial(program.fn) if hints else program.fn
    jitted = jit(fn, in_shardings=inputs, out_shardings=results, keep_unused=True)
    with hinting(mesh if hints else None):
        return jitted.lower(*abstract)


def has_hints(lowered: Any) -> bool:
    return "sdy.sharding_constraint" in lowered.as_text()


def sample(program: Program) -> Any:
    random = np.random.default_rng(0)

    def draw(arg: Arg) -> np.ndarray:
        if arg.below:
            return np.asarray(random.integers(0, arg.below, arg.shape, np.int32))
        scale = 1 if len(arg.shape) < 2 else 0.05
        return np.asarray(random.standard_normal(arg.shape, np.float32) * np.float32(scale))

    return jax.tree.map(draw, program.args)


def save(path: Path, prefix: str, tree: Any) -> None:
    leaves = jax.tree.leaves(tree)
    save_file({f"{prefix}{i}": np.array(leaf, order="C") for i, leaf in enumerate(leaves)}, path)


def annotate(attributes: Any, values: Any, tree: Any) -> Any:
    def dimension(axes: str | tuple[str, ...] | None) -> str:
        names = (axes,) if isinstance(axes, str) else axes or ()
        return "{" + ", ".join(f'"{name}"' for name in names) + "}"

    annotated = []
    for old, value, spec in zip(attributes, values, jax.tree.leaves(tree), strict=True):
        dims = [*spec, *[None] * (ir.RankedTensorType(value).rank - len(spec))]
        sharding = ir.Attribute.parse(f"#sdy.sharding<@mesh, [{', '.join(map(dimension, dims))}]>")
        kept = {entry.name: entry.attr for entry in ir.DictAttr(old)}
        annotated.append(ir.DictAttr.get(kept | {"sdy.sharding": sharding}))
    return ir.ArrayAttr.get(annotated)


def module_text(program: Program) -> str:
    """JAX refuses uneven shardings on arguments and Shardy takes them, so set them in the IR."""
    whole = replace(
        program,
        args=jax.tree.map(lambda arg: replace(arg, spec=PartitionSpec()), program.args),
        results=jax.tree.map(lambda _: PartitionSpec(), program.results),
    )
    module = lower(whole).compiler_ir()
    with module.context, ir.Location.unknown():
        main = ir.SymbolTable(module.operation)["main"]
        attrs = main.attributes
        attrs["arg_attrs"] = annotate(attrs["arg_attrs"], main.type.inputs, specs(program.args))
        attrs["res_attrs"] = annotate(attrs["res_attrs"], main.type.results, program.results)
    return module.operation.get_asm(print_generic_op_form=True)


def xla_facts(program: Program) -> dict[str, Any]:
    facts = xla.facts(lower(program))
    hinted = lower(program, hints=True)
    return facts | {
        "hinted_bytes_sent": xla.bytes_sent(hinted) if has_hints(hinted) else facts["bytes_sent"]
    }


def main(root: str, *names: str) -> None:
    jax.config.update("jax_num_cpu_devices", MOST_DEVICES)
    for name in names or EVERYTHING:
        program, folder = EVERYTHING[name], Path(root, name)
        folder.mkdir(parents=True, exist_ok=True)
        if name not in EDGE_CASES:
            (folder / "xla.json").write_text(json.dumps(xla_facts(program), indent=2) + "\n")
        if name not in LARGE | LARGE_SIZES:
            inputs = sample(program)
            save(folder / "inputs.safetensors", "arg", inputs)
            save(folder / "expected.safetensors", "result", jax.jit(program.fn)(*inputs))
        (folder / "model.mlir").write_text(module_text(program))
        print(name, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
