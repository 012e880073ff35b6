# REQUIRES: jax
# RUN: env PYTHONPATH=%root/tools/python:%root/tools:%root/test/Inputs %python %s %t | FileCheck %s

import json
import sys

import jax
import shardc
from against_jax import integers, normal, run, with_gradients
from bench.corpus import programs, spellings

x, targets = normal(2, 32, 8192), integers(0, 8192, 2, 32)
rows = (jax.nn.softmax, jax.nn.log_softmax, spellings.plain_softmax, *spellings.NORMS)
cases = [(function, x) for function in rows]
cases += [(loss, x, targets) for loss in (programs.cross_entropy, *spellings.LOSSES)]
for function, *arguments in cases:
    both, *arguments = with_gradients(function, *arguments)
    columns = ["arguments.0", "result1.0"] + ["arguments.1", "result0"] * (function in rows)
    shardings = dict.fromkeys(columns, (None, None, "x"))
    model = shardc.export(jax.jit(both), arguments, sys.argv[1], mesh={"x": 4}, shardings=shardings)
    plan = json.loads(run("shardc", "explain", model, "--json"))
    assert plan["bytes_sent"] < x.nbytes / 500, function
    print(f"{function.__name__}: {len(plan['collectives'])}.")

# CHECK-COUNT-3: softmax: 2.
# CHECK-COUNT-3: layer_norm: 2.
# Here neither sum depends on the other, so they share a launch.
# CHECK-NEXT: root_mean_square_norm: 1.
# CHECK-NEXT: cross_entropy: 1.
# CHECK-COUNT-7: loss: 1.
