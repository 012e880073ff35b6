# REQUIRES: jax
# RUN: rm -rf %t && env PYTHONPATH=%root/tools/python:%root/test/Inputs:%S/Inputs %python %s %t

import re
import sys
from collections import Counter

import jax
import numpy as np
import optax
import shardc
from against_jax import integers, run
from flax_decoder import Config, new_state, shardings, train_step

NETWORK_OPS = (
    r"= spmd\.(\w*softmax\w*|attention\w*|cross_entropy\w*|embedding\w*|layer_norm|exp|scatter)\b"
)


def tokens_up_to(batch, length, *minima):
    bounds = [f"b <= {batch}", f"s <= {length}", *minima]
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, s + 1", constraints=bounds), "int32")


def export(config, state, tokens, **mesh):
    options = {"mesh": mesh, "shardings": shardings(config, "dp", tp="tp")}
    return shardc.export(
        train_step, (state, tokens), sys.argv[1], updates={"state": "result0"}, **options
    )


def summary(model):
    passes = ["--spmd-import-stablehlo", "--spmd-simplify", "--spmd-recognize"]
    text, plan = run("shardc-opt", model, *passes), shardc.explain(model)
    ops = Counter(re.findall(NETWORK_OPS, text)), text.count(" causal ")
    return ops, len(plan["collectives"]), plan["bytes_sent"], plan["temporary_bytes"]


# It is recognised and planned as its twin of fixed sizes is. A plan is made for sizes well within
# the bounds, so these are narrow.
config = Config(vocab=50257, width=768, heads=12, layers=2, scan=False)
state = jax.eval_shape(lambda: new_state(config, optax.sgd(0.1)))
fixed = summary(export(config, state, jax.ShapeDtypeStruct((16, 1025), "int32"), dp=2, tp=4))
variable = summary(
    export(config, state, tokens_up_to(16, 1024, "b >= 15", "s >= 1000"), dp=2, tp=4)
)
print(fixed, variable, sep="\n")
assert variable[:2] == fixed[:2] and fixed[0][0]["attention"] and fixed[0][0]["cross_entropy"]
np.testing.assert_allclose(variable[2:], fixed[2:], rtol=0.1)

config = Config(vocab=37, width=12, heads=3, layers=2, dtype=np.float32)
state = new_state(config, optax.sgd(0.1))
with shardc.load(shardc.compile(export(config, state, tokens_up_to(5, 9), dp=2, tp=2))) as library:
    for shape in [(5, 10), (1, 4)]:
        tokens = integers(1, 37, *shape)
        state, loss = train_step(state, tokens)
        np.testing.assert_allclose(library(tokens)["result1"], loss, rtol=1e-4)
