# A Flax model trains as under jax.jit. Its state keeps its shardings, and so its buffers.
# RUN: %python %s

import warnings
from fnmatch import fnmatchcase

import jax
import numpy as np
import shardc
from flax_decoder import Config, adamw, new_state, shardings, train_step
from jit_checks import compilations, is_sharded, named, normal

warnings.filterwarnings("error", "Some donated buffers")
config = Config(vocab=64, width=8, heads=2, layers=1, scan=False, dtype=np.float32)
patterns = shardings(config, "x", tp="y")


def place(path, leaf):
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    return named(*next((s for pattern, s in patterns.items() if fnmatchcase(name, pattern)), ()))


reference = jax.jit(lambda: new_state(config, adamw()))()
reference = reference.replace(step=np.int32(0))
wanted = jax.tree.map_with_path(place, reference)
state = jax.jit(lambda state: state, out_shardings=wanted)(reference)
step = shardc.jit(train_step.__wrapped__, donate_argnums=0)
for i, tokens in enumerate(np.random.default_rng(0).integers(0, 64, (3, 4, 9), np.int32)):
    old, batch = state, jax.device_put(tokens, named("x"))
    with compilations(i == 0):
        state, loss = step(state, batch)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(old.params))
    jax.tree.map(is_sharded, state, wanted)
    reference, reference_loss = train_step(reference, tokens)
    np.testing.assert_allclose(loss, reference_loss, rtol=1e-5)


# Without donation too, although the cheapest plan leaves the result sharded.
def descend(weights, x):
    return {"w": weights["w"] - x.T @ x}


weights, x = {"w": normal((64, 64), named())}, normal((64, 64), named("x", "y"))
assert shardc.jit(descend)(weights, x)["w"].sharding == named()
assert not shardc.jit(lambda *args: descend(*args)["w"])(weights, x).sharding.is_fully_replicated
