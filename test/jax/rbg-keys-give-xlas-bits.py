# REQUIRES: jax
# RUN: rm -rf %t && %python %s %t

import sys

import jax
import numpy as np
import shardc
from against_jax import compare, integers, run
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)


def keyed(impl, function):
    return lambda data: function(jax.random.wrap_key_data(data, impl=impl))


def bits(dtype, *shape):
    return lambda state: jax.lax.rng_bit_generator(state, shape, dtype)


def derived(key):
    keys = jax.random.split(jax.random.fold_in(key, 3), 5)
    return jax.random.key_data(keys), jax.vmap(lambda k: jax.random.uniform(k, (3,)))(keys)


data = integers(0, 2**32, 4, dtype=np.uint32)
about_to_carry = np.array([7, 9, 2**32 - 2, 2**32 - 1], np.uint32)
compare(
    {
        "words": (bits(np.uint32, 5, 7), data),
        "bytes": (bits(np.uint8, 9), data),
        "pairs": (bits(np.uint64, 3, 3), about_to_carry),
        "scalar": (bits(np.uint16), data),
        "rbg": (keyed("rbg", derived), data),
        "unsafe_rbg": (keyed("unsafe_rbg", derived), data),
    }
)


def draw(key):
    return {"mask": jax.random.bernoulli(key, 0.5, (512, 512)), "next": jax.random.split(key)}


# Keys are arguments and results as their data. Each rank draws only its own rows.
key = jax.random.key(3, impl="rbg")
options = {"mesh": {"x": 3}, "shardings": {"mask": ("x", None)}}
model = shardc.export(jax.jit(draw), (key,), sys.argv[1], **options)
assert not shardc.explain(model)["collectives"]
assert "512x512xui" not in run("shardc-opt", model, "--spmd-partition")
with shardc.load(shardc.compile(model)) as library:
    got, want = library(key), draw(key)
    np.testing.assert_array_equal(got["mask"], want["mask"])
    np.testing.assert_array_equal(got["next"], jax.random.key_data(want["next"]))

mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
got = shardc.jit(draw, out_shardings={"mask": NamedSharding(mesh, P("x")), "next": None})(key)
np.testing.assert_array_equal(got["mask"], want["mask"])
assert (got["next"] == want["next"]).all()

# stablehlo.rng has no key, and draws anew in each call.
keyless = jax.jit(lambda low: jax.lax.rng_uniform(low, np.float32(3), (4096,)))
with shardc.load(shardc.compile(shardc.export(keyless, (np.float32(1),), sys.argv[1]))) as library:
    first, second = (library(np.float32(1))["result0"] for _ in range(2))
assert 1 <= first.min() < 1.01 and 2.99 < first.max() < 3 and abs(first.mean() - 2) < 0.05
assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
