# Chunked heads against float64 NumPy, with a bias, a soft cap, ignored targets and a z-loss.
# RUN: %python %s %t

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

WIDTH, VOCAB, IGNORED = 8, 2053, -100
folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)

MODEL = """
spmd.mesh <["x"=2, "y"={y}]>
spmd.size "seq" from 0 to {longest}
!s = tensor<f32>
!bias = tensor<{VOCAB}x{type}>
!table = tensor<{VOCAB}x{WIDTH}x{type}>
{aliases}
func.func @main(%h: !hidden {{spmd.sharding = #spmd.sharding<[{h}]>}},
                %w: !table {{spmd.sharding = #spmd.sharding<[{w}]>}}, %b: !bias, %targets: !ids)
    -> (!s, !hidden, !table, !bias) {{
  %products = spmd.einsum "bsd,vd->bsv" %h, %w : (!hidden, !table) -> !logits
  %raw = spmd.add %products, %b : (!logits, !bias) -> !logits
  %logits = spmd.tanh %raw : (!logits) -> !logits
  %mean, %lse = spmd.cross_entropy "mean" %logits, %targets {{ignore_index = {IGNORED}}}
      : (!logits, !ids) -> (!s, !rows)
  %squares = spmd.mul %lse, %lse : (!rows, !rows) -> !rows
  %z = spmd.reduce "mean" %squares dims [0, 1] : (!rows) -> !s
  %loss = spmd.add %mean, %z : (!s, !s) -> !s
  %g:3 = spmd.gradient %loss wrt %h, %w, %b
      : (!s, !hidden, !table, !bias) -> (!hidden, !table, !bias)
  return %loss, %g#0, %g#1, %g#2 : !s, !hidden, !table, !bias
}}
"""


def alias(name, dims, type):
    sizes = "".join("?x" if dim == "seq" else f"{dim}x" for dim in dims)
    extent = f", #spmd.extent<[{', '.join(map(str, dims))}]>" * ("seq" in dims)
    return f"!{name} = tensor<{sizes}{type}{extent}>\n"


def expected(h, w, b, targets):
    rows, labels = h.reshape(-1, WIDTH), targets.ravel()
    counted = np.flatnonzero(labels != IGNORED)
    logits = np.tanh(rows @ w.T + b)
    weights = np.exp(logits)
    lse = np.log(weights.sum(1))
    loss = (lse[counted] - logits[counted, labels[counted]]).mean() + (lse**2).mean()
    dlse = (labels != IGNORED) / len(counted) + 2 * lse / len(lse)
    dx = weights * (dlse / np.exp(lse))[:, None]
    dx[counted, labels[counted]] -= 1 / len(counted)
    dx *= 1 - logits**2
    return loss, (dx @ w).reshape(h.shape), dx.T @ rows, dx.sum(0)


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check(name, rows, h, w, form, type="f32", lengths=(None,), y=1):
    aliases = alias("ids", rows, "i32") + alias("rows", rows, "f32")
    aliases += alias("hidden", [*rows, WIDTH], type) + alias("logits", [*rows, VOCAB], type)
    model, library = folder / f"{name}.mlir", folder / f"{name}.so"
    options = {"aliases": aliases, "type": type, "h": h, "w": w, "longest": 12000 // rows[0]}
    model.write_text(MODEL.format(**globals(), **options, y=y))
    passes = (f"--spmd-{name}" for name in ("grad", "simplify", "propagate", "chunk-loss"))
    assert form in run("shardc-opt", model, *passes), f"{name} is not chunked"
    run("shardc", "compile", model, "-o", library)

    dtype, tolerance = (np.float32, 2e-5) if type == "f32" else (ml_dtypes.bfloat16, 2e-2)
    for length in lengths:
        shape = [length if dim == "seq" else dim for dim in rows]
        floats = [[*shape, WIDTH], [VOCAB, WIDTH], [VOCAB]]
        inputs = [rng.normal(0, 0.5, dims).astype(dtype) for dims in floats]
        targets = np.where(rng.random(shape) < 0.1, IGNORED, rng.integers(0, VOCAB, shape))
        tensors = {f"arg{i}": x for i, x in enumerate([*inputs, targets.astype(np.int32)])}
        save_file(tensors, folder / "inputs")
        run("shardc-run", library, "--inputs", folder / "inputs", "--outputs", folder / "outputs")
        outputs = load_file(folder / "outputs")
        for i, want in enumerate(expected(*(x.astype(float) for x in inputs), targets)):
            error = np.linalg.norm(outputs[f"result{i}"].astype(float) - want)
            assert error <= tolerance * np.linalg.norm(want), (
                f"{name}: result {i} is off by {error}"
            )


check("by_vocabulary", [3, 2801], "{}, {}, {}", '{"x"}, {}', "spmd.barrier")
check("by_token", [1, 8402], '{}, {"x"}, {}', "{}, {}", "spmd.barrier")
check("narrow", [2, 8201], '{"x"}, {}, {}', "{}, {}", "spmd.barrier", type="bf16")
check("variable", [2, "seq"], '{"x"}, {}, {}', "{}, {}", "spmd.while", lengths=(5, 3100))
check("uneven", [1, 16803], '{}, {"x"}, {}', '{"y"}, {}', "spmd.barrier", y=2)
check("uneven_variable", [1, "seq"], '{}, {"x"}, {}', "{}, {}", "spmd.while", lengths=(3, 8403))
