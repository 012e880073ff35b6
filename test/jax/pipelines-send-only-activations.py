# Stages lie along a mesh axis. However the shift is written, no weight moves, each rank multiplies
# for its own stage alone, and shardc.jit and the native library agree with JAX.
# REQUIRES: jax
# RUN: env PYTHONPATH=%root/tools/python:%root/tools %python %s %t

import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import shardc
from bench.corpus import export, neighbours, score
from shardc import toolchain

MICROBATCHES, ROWS, WIDTH = 2, 128, 256
jax.config.update("jax_num_cpu_devices", 4)

for feed in (neighbours.feed_by_roll, neighbours.feed_by_concatenation):
    for stages, scans in [(3, False), (4, True)]:
        ticks = stages + MICROBATCHES - 1
        program = neighbours.pipeline(stages, MICROBATCHES, feed, scans)
        shapes = (stages, WIDTH, WIDTH), (MICROBATCHES, ROWS, WIDTH)
        args = (replace(arg, shape=s) for arg, s in zip(program.args, shapes, strict=True))
        program = replace(program, args=tuple(args))
        folder = Path(sys.argv[1], f"{feed.__name__}_{scans}")
        folder.mkdir(parents=True, exist_ok=True)
        inputs = export.sample(program)
        expected = jax.jit(program.fn)(*inputs)
        export.save(folder / "inputs.safetensors", "arg", inputs)
        export.save(folder / "expected.safetensors", "result", expected)
        (folder / "model.mlir").write_text(export.module_text(program))
        score.check_values(toolchain.prefix() / "bin", folder)
        ours = export.lower(program, jit=shardc.jit).compile()(*inputs)
        for got, want in zip(ours, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-9)

        plan = shardc.explain(folder / "model.mlir")
        kinds = [collective["kind"] for collective in plan["collectives"]]
        assert set(kinds) == {"halo", "all_reduce"} and kinds.count("all_reduce") <= 2, kinds
        # A shift in each tick of each pass. A scan also saves the last stage's outputs.
        assert plan["bytes_sent"] <= (2 + 2 * scans) * ticks * ROWS * WIDTH * 4, plan
        assert plan["flops"] <= 3 * ticks * 2 * ROWS * WIDTH * WIDTH, plan
