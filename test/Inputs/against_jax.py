"""Runs many small JAX functions as one compiled program, and compares every element with JAX's."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import shardc
from safetensors import deserialize
from safetensors.numpy import save_file

random = np.random.default_rng(0)
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def normal(*shape, dtype=np.float32):
    return np.asarray(random.standard_normal(shape)).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return np.asarray(random.integers(low, high, shape)).astype(dtype)


def with_gradients(function, *arguments, wrt=1):
    """A case that also pulls a random gradient back to the first `wrt` arguments."""

    def both(*arguments):
        y, pullback = jax.vjp(lambda *x: function(*x, *arguments[wrt:-1]), *arguments[:wrt])
        return y, pullback(arguments[-1])

    output = jax.eval_shape(function, *arguments)
    return both, *arguments, normal(*output.shape, dtype=output.dtype)


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compile_and_run(model, folder, *inputs, mesh=None):
    """Returns the file of results."""
    library, outputs = shardc.compile(model, folder / "model.so", mesh=mesh), folder / "out"
    run("shardc-run", library, "--inputs", *inputs, "--outputs", outputs)
    return outputs


def mismatch(got, want, floor):
    """NaN and infinity have to stand in the same places."""
    if want.dtype.name not in TOLERANCES:
        return got != want
    tolerance = TOLERANCES[want.dtype.name]
    got, want = got.astype(np.float64), want.astype(np.float64)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0) if floor is None else floor
    return ~np.isclose(got, want, tolerance, tolerance * scale, equal_nan=True)


def compare(cases, floor=None, finite_for_nan=()):
    """`cases` maps names to (function, *arguments). Each runs on one rank, and on three with a
    random dimension of each argument sharded. An error counts against its own element and against
    `floor`, which is by default the largest finite element of its tensor. The results that
    `finite_for_nan` names may be finite where JAX's are NaN."""
    folder = Path(sys.argv[1])
    inputs = {name: case[1:] for name, case in cases.items()}
    everything = jax.jit(lambda x: {n: jax.tree.leaves(cases[n][0](*x[n])) for n in cases})
    tensors = {f"x.{n}.{i}": np.array(x, order="C") for n in cases for i, x in enumerate(inputs[n])}
    shardings = {}
    for name, x in tensors.items():
        sharded = random.integers(max(x.ndim, 1))
        shardings[name] = tuple("x" if dim == sharded else None for dim in range(x.ndim))
    model = shardc.export(everything, (inputs,), folder, mesh={"x": 3}, shardings=shardings)
    save_file(tensors, folder / "in")
    expected, faults = everything(inputs), 0
    for ranks in (1, 3):
        results = compile_and_run(model, folder, folder / "in", mesh={"x": ranks})
        outputs = dict(deserialize(results.read_bytes()))
        for name, leaves in expected.items():
            for i, want in enumerate(map(np.asarray, leaves)):
                output = outputs[f"{name}.{i}"]
                got = np.frombuffer(output["data"], want.dtype).reshape(output["shape"])
                assert got.shape == want.shape, name
                wrong = mismatch(got, want, floor)
                if f"{name}.{i}" in finite_for_nan:
                    wrong &= ~(np.isnan(want) & np.isfinite(got))
                if wrong.any():
                    faults += 1
                    place = np.argwhere(wrong)[:4].tolist()
                    print(
                        f"{name}.{i} on {ranks} ranks, at {place}: {got[wrong][:4]}, not {want[wrong][:4]}"
                    )
    if faults:
        sys.exit(f"{faults} results differ from JAX's")


def print_network_ops(cases):
    """Prints which of our network ops, and how many exponentials, each case comes to."""
    passes = ["--spmd-import-stablehlo", "--spmd-simplify", "--spmd-recognize"]
    names = r"= spmd\.(\w*softmax\w*|attention\w*|cross_entropy\w*|embedding\w*|layer_norm|moments|exp)\b(.*)"
    for name, (function, *arguments) in cases.items():
        model = shardc.export(jax.jit(function), arguments, sys.argv[1])
        found = re.findall(names, run("shardc-opt", model, *passes))
        counts = Counter(op + ("/causal" if " causal " in rest else "") for op, rest in found)
        print(
            f"{name}:",
            *(op if n == 1 else f"{n}*{op}" for op, n in sorted(counts.items())),
            end=".\n",
        )
