# RUN: %python %s

import operator
import pickle
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jit_checks import compilations, is_sharded, named, normal, raises, same

warnings.simplefilter("error")
x, w = normal((8, 6), named("x", "y")), normal((6, 4), named("y"))

# Importing the package loads no framework.
code = "import shardc, sys; shardc.jit; assert not {'jax', 'torch'} & {*sys.modules}"
subprocess.run([sys.executable, "-c", code], check=True)


def layer(tree, mode, *, scale=2, nothing=None):
    """A docstring."""
    y = tree["x"] @ tree["w"][0] * scale
    return {"y": jnp.tanh(y) if mode == "tanh" else y, "none": nothing, "weak": scale + 1, "c": 3.0}


# Trees, keywords, static arguments by number and by name, weak types, and the cache.
tree = {"x": x, "w": [w, normal((3,))]}
ours, theirs = (jit(layer, static_argnames="mode") for jit in (shardc.jit, jax.jit))
assert (ours.__name__, ours.__doc__) == ("layer", "A docstring.")
for args, kwargs in [((tree, "tanh"), {}), ((tree,), {"mode": "plain", "scale": 0.5})]:
    same(ours(*args, **kwargs), theirs(*args, **kwargs))
with compilations(0):
    ours(tree, mode="plain", scale=1.5)
moved = tree | {"x": jax.device_put(x, named(None, "y"))}
with compilations(1):
    ours(moved, "tanh")
ours.clear_cache()
with compilations(1):
    ours(moved, "tanh")
assert ours.eval_shape(tree, "tanh")["y"].shape == (8, 4)
assert ours.trace(tree, "tanh").out_info["y"].dtype == np.float32


# A decorator with and without options, also of a method.
@shardc.jit(static_argnums=1)
def power(x, n):
    return x**n


@jax.tree_util.register_static
class Model:
    @shardc.jit
    def apply(self, x):
        return x + 1


same(power(x, 3), x**3)
same(Model().apply(x), x + 1)
same(pickle.loads(pickle.dumps(shardc.jit(operator.neg)))(x), -x)
assert shardc.jit(lambda x: None)(x) is None


# A call builds a user's tree only from arrays.
@jax.tree_util.register_pytree_node_class
class Checked:
    def __init__(self, value):
        assert isinstance(value, jax.Array)
        self.value = value

    def tree_flatten(self):
        return [self.value], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


doubled = shardc.jit(lambda tree: Checked(tree.value * 2), out_shardings=named("y"))(Checked(x))
same(doubled.value, x * 2)

# Ahead of time, with and without the unused argument.
for keep_unused in (False, True):
    options = {"static_argnums": 1, "keep_unused": keep_unused}
    compiled, reference = (
        jit(layer, **options).lower(tree, "tanh").compile() for jit in (shardc.jit, jax.jit)
    )
    same(compiled(tree), reference(tree))
    sizes = [c.memory_analysis().argument_size_in_bytes for c in (compiled, reference)]
    assert sizes[0] == sizes[1], sizes
    assert compiled.cost_analysis()["flops"] > 0

# A donated buffer is reused, with no copy.
old = x + 1
addresses = [shard.data.unsafe_buffer_pointer() for shard in old.addressable_shards]
new = shardc.jit(lambda state, x: state - x.sum(0), donate_argnames="state")(old, x)
assert old.is_deleted() and not x.is_deleted()
assert [shard.data.unsafe_buffer_pointer() for shard in new.addressable_shards] == addresses

# State may have a type that shardc lacks.
same(shardc.jit(lambda state: {"z": state["z"] * 1j})({"z": x + 1j}), {"z": (x + 1j) * 1j})


# Typed keys, alone and in a sharded array.
def draw(key, keys, x):
    noise = jax.vmap(lambda key: jax.random.uniform(key, (6,)))(keys)
    return jax.random.fold_in(keys[0], 1), jax.vmap(jax.random.split)(keys), x * noise, key


keys = jax.device_put(jax.random.split(jax.random.key(1), 8), named("x"))
got, wanted = (jit(draw)(jax.random.key(0), keys, x) for jit in (shardc.jit, jax.jit))
for a, b in zip(got, wanted, strict=True):
    assert a.dtype == b.dtype
    same(*(v if v.dtype == np.float32 else jax.random.key_data(v) for v in (a, b)))
is_sharded(got[1], named("x"))

# Closed-over constants. A large one does not go through the compiler.
small, large = normal((6,)), normal((6, 50000))
closure = shardc.jit(lambda x: ((x * small) @ large @ large.T)[:, :4] / 50000 + w[0])
same(closure(x), jax.jit(closure.__wrapped__)(x))
assert closure.explain(x).summary()["argument_bytes"] >= large.nbytes / 4

# JAX's own errors and debugging aids.
with raises(TypeError, "abstract array"):
    shardc.jit(layer)(tree, "tanh")
with raises(TypeError, "unexpected keyword argument 'donate'"):
    shardc.jit(layer, donate=0)
with jax.disable_jit():
    assert shardc.jit(lambda x: "eager" if x[0, 0] != 0 else "")(x) == "eager"
with jax.debug_nans(True), raises(FloatingPointError, "nan.*log"):
    shardc.jit(lambda x: jnp.log(x - 9))(x)
