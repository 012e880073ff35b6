# REQUIRES: jax
# RUN: rm -rf %t && %python %s %t

import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import shardc
from against_jax import compare, integers, normal, with_gradients
from flax import linen as nn

NAMES = ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
TYPES = [getattr(ml_dtypes, f"float8_{name}") for name in NAMES]
E4M3, E5M2 = TYPES[:2]

# Every bf16, and the f32 on either side of it, holds all ties and their neighbours.
upper = np.arange(1 << 16, dtype=np.uint32) << 16
numbers = np.concatenate([upper - 1, upper, upper + 1]).view(np.float32)
every_byte = np.arange(256, dtype=np.uint8)


@jax.jit
def casts(x, bytes):
    as_fp8 = [jax.lax.bitcast_convert_type(bytes, t) for t in TYPES]
    narrow = [jax.lax.bitcast_convert_type(x.astype(t), np.uint8) for t in TYPES]
    moved = [jax.lax.bitcast_convert_type(y[::-1], np.uint8) for y in as_fp8]
    wide = [y.astype(np.float32) for y in as_fp8]
    return {"narrow": narrow, "wide": wide, "moved": moved, "port": as_fp8}


options = {"mesh": {"x": 3}, "shardings": {"x": ("x",), "bytes": ("x",)}}
model = shardc.export(casts, (numbers, every_byte), sys.argv[1], **options)
with shardc.load(shardc.compile(model)) as library, np.errstate(all="ignore"):
    got = library(numbers, every_byte)
    for i, type in enumerate(TYPES):
        np.testing.assert_array_equal(got[f"narrow.{i}"], numbers.astype(type).view(np.uint8))
        np.testing.assert_array_equal(got[f"moved.{i}"], every_byte[::-1])
        for name in ("wide", "port"):
            want = every_byte.view(type).astype(np.float32)
            np.testing.assert_array_equal(got[f"{name}.{i}"], want)
            np.testing.assert_array_equal(np.signbit(got[f"{name}.{i}"][1:]), np.signbit(want[1:]))


def widened(function):
    return lambda *x: jax.tree.map(lambda y: y.astype(np.float32), function(*x))


def dot(x, y):
    return jax.lax.dot(x, y, preferred_element_type=np.float32)


dense = nn.Dense(5, dot_general_cls=nn.Fp8DirectDotGeneralOp)
variables = dense.init(jax.random.key(0), normal(4, 7))
x, y = normal(6, 7, dtype=E4M3), normal(6, 7, dtype=E4M3)
cases = {
    "arithmetic": (lambda x, y: (x * y, x + y, -x, jnp.maximum(x, y), x < y), x, y),
    "extremes": (widened(lambda x: ((-abs(x)).max(0), x.argmax(1), jnp.sort(x, 1))), x),
    "moves": (widened(lambda x, i: (x[i], jnp.pad(x, 1), x.at[2].set(x[0]))), x, integers(0, 6, 9)),
    "matmul": (dot, normal(5, 300, dtype=E4M3), normal(300, 4, dtype=E4M3)),
    "mixed_matmul": (dot, x, normal(7, 4, dtype=E5M2)),
    "flax": with_gradients(lambda x: dense.apply(variables, x), normal(4, 7)),
}
compare(cases)

# Weights stay in 8 bits in their file.
model = shardc.export(jax.jit(dot), (x, y.T), sys.argv[1], frozen=["y"])
with shardc.load(shardc.compile(model)) as library:
    np.testing.assert_allclose(library(x)["result0"], dot(x, y.T), rtol=1e-6)
