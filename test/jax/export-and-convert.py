# REQUIRES: jax
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from against_jax import compile_and_run, normal, run
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from safetensors.numpy import load_file, save_file
from shardc.stablehlo.text import convert

jax.config.update("jax_num_cpu_devices", 2)
folder = Path(sys.argv[1])


def imported(model):
    return run("shardc-opt", model, "--spmd-import-stablehlo")


def call(model, inputs, *files):
    save_file(inputs, folder / "in")
    return load_file(compile_and_run(model, folder, folder / "in", *files))


@jax.jit
def layer(params, total, x, unused):
    y = jax.lax.with_sharding_constraint(x @ params["w"][0], P(None, "tp")).sum(1)
    return {"y": y, "total": total + y}


# Patterns shard tensors by name, unevenly and with more ranks than there are devices.
w, total, x = normal(4, 6), normal(5), normal(5, 4)
arguments = ({"w": [w]}, total, x, x)
options = {"mesh": {"tp": 3}, "shardings": {"params.w.*": ("tp", None)}, "frozen": ["params"]}
model = shardc.export(layer, arguments, folder, **options, updates={"total": "total"})
print(imported(model), run("shardc", "explain", model))
# CHECK: spmd.mesh <["tp"=3]>
# CHECK: {spmd.frozen, spmd.name = "params.w.0", spmd.sharding = #spmd.sharding<[{"tp"}, {}]>}
# CHECK-SAME: {spmd.name = "x"}) ->
# CHECK-SAME: spmd.name = "total", spmd.updates = 1
# CHECK: spmd.constraint {{.*}} <[{}, {"tp"}]>
# CHECK: export-and-convert.py:[[#]]
outputs = call(model, {"x": x}, folder / "weights.safetensors")
np.testing.assert_allclose(outputs["y"], (x @ w).sum(1), atol=1e-5)

for wrong in (
    {"shardings": {"params.v": (None, None)}},
    {"frozen": ["unused"]},
    {"updates": {"x": "y"}},
    {"optimizer": None},
):
    try:
        shardc.export(layer, arguments, folder / "refused", **options | wrong)
    except shardc.Error as error:
        print(error)
assert not (folder / "refused").exists()
# CHECK: matches the sharding of 'params.v'
# CHECK-NEXT: frozen: no argument that the function uses matches 'unused'
# CHECK-NEXT: updates: x needs a result y of its type
# CHECK-NEXT: export has no option optimizer

# An argument has no source line, so the compiler gives its name.
narrow = shardc.export(
    jax.jit(lambda w: w.astype(np.float32)), (x.astype(jnp.float8_e8m0fnu),), folder
)
print(subprocess.run(["shardc", "check", narrow], capture_output=True, text=True).stderr)
# CHECK: w: error: unsupported element type

# A typed key is an input like its data.
key, draw = jax.random.key(5), jax.jit(lambda key: jax.random.normal(key, (4,)))
with shardc.load(shardc.compile(shardc.export(draw, (key,), folder))) as drawing:
    np.testing.assert_allclose(drawing(key)["result0"], draw(key), rtol=1e-5)

# A function's own shardings need no options. The index of an earlier export would hide the weights.
stale = folder / "weights.safetensors.index.json"
stale.touch()
mesh = jax.sharding.Mesh(jax.devices(), ("dp",))
best = jax.jit(
    lambda x: (jax.lax.top_k(jax.lax.erf(x), 2)[0], jnp.sinh(x)),
    in_shardings=NamedSharding(mesh, P(None, "dp")),
)
print(imported(shardc.export(best, (x,), folder)))
assert not stale.exists()
# CHECK: spmd.mesh <["dp"=2]>
# CHECK: {spmd.name = "x", spmd.sharding = #spmd.sharding<[{}, {"dp"}]>}

lowered = best.lower(x)
(folder / "pretty.mlir").write_bytes(
    b"\xef\xbb\xbf" + lowered.as_text().replace("\n", "\r\n").encode()
)
(folder / "portable.mlirbc").write_bytes(jax.export.export(best)(x).mlir_module_serialized)
with (folder / "plain.mlirbc").open("wb") as file:
    lowered.compiler_ir().operation.write_bytecode(file)
for name in ("pretty.mlir", "portable.mlirbc", "plain.mlirbc"):
    refusal = subprocess.run(["shardc", "explain", folder / name], capture_output=True, text=True)
    assert refusal.returncode and "python -m shardc convert" in refusal.stderr, name
    model.write_text(convert(folder / name))
    assert '[{}, {"dp"}]' in imported(model), name
    outputs = call(model, {"arg0": x})
    for i, want in enumerate(best(x)):
        np.testing.assert_allclose(outputs[f"result{i}"], want, atol=1e-5)

command = [sys.executable, "-m", "shardc", "convert", "-o", model]
run(*command, folder / "pretty.mlir")
converted = model.read_text()
print(subprocess.run([*command, folder / "in"], capture_output=True, text=True).stderr)
assert model.read_text() == converted == convert(folder / "pretty.mlir")
# CHECK: error: {{.*}}in is not StableHLO text or bytecode
