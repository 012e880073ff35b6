# REQUIRES: jax
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from against_jax import integers, normal
from jax import export, lax
from shardc.stablehlo.text import convert

folder = Path(sys.argv[1])
BOUNDS = ["b <= 6", "s >= 4", "s <= 20"]
table, kernel = normal(20, 4), normal(3, 4, 4)


def gradient(function):
    return lambda x, t: jax.grad(lambda x: (function(x, t) ** 2).sum())(x)


def pool(x, width=2, padding="VALID"):
    return lax.reduce_window(x, -np.inf, lax.max, (1, width, 1), (1, 2, 1), padding)


def convolve(x, width=3, padding="VALID"):
    layout = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(x, kernel[:width], (2,), padding, None, None, layout)


def arithmetic(x, t):
    """What follows from sizes alone wraps around and divides by zero as any other i32 does."""
    s = jnp.int32(x.shape[1])
    # JAX 0.10 crashes when it folds a division by zero, so its own run finds the zero in the data.
    zero = 0 if export.is_symbolic_dim(x.shape[1]) else t.min() // 9
    return s * 1103515245 >= 0, s * 1103515245 // 65536 % 7, lax.div(s, zero), lax.rem(s, zero)


CASES = {
    "mean": lambda x, t: x.reshape(-1, 4).mean(0) + x.var(1),
    "positions": lambda x, t: (
        x + jnp.asarray(table)[: x.shape[1]] + jnp.arange(x.shape[1])[:, None]
    ),
    "slices": lambda x, t: (x[:, -1], x[:, 1:] - x[:, :-1], x[:, ::2], x[..., 1::2], x[:, -3:]),
    "halves": lambda x, t: (x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :], x[:, ::-1]),
    "window": lambda x, t: lax.dynamic_slice_in_dim(x, t[0, 0], x.shape[1] - 2, 1),
    "update": lambda x, t: lax.dynamic_update_slice(jnp.zeros((6, 24, 4)), x, (0, t[0, 0], 0)),
    "set": lambda x, t: x.at[:, -1].set(7).at[:, 1:].add(x[:, :-1]),
    "pads": lambda x, t: [jnp.pad(t, ((0, 0), edges)) for edges in [(2, 1), (20 - t.shape[1], 0)]],
    "joined": lambda x, t: (jnp.concatenate([x, x[:, :1], x], 1), jnp.append(t[0], t[:, 0])),
    "roll": lambda x, t: jnp.roll(x, 1, 1),
    "lookups": lambda x, t: (jnp.take_along_axis(x, t[..., None], 1), jnp.asarray(table)[t]),
    "running": lambda x, t: (x.cumsum(1), lax.cummax(x, 0, reverse=True), x.cumsum(2)),
    "orders": lambda x, t: (x.argmax(1), x.sort(1), *lax.top_k(x, 2)),
    "triangle": lambda x, t: jnp.tril(jnp.einsum("bsd,btd->bst", x, x)),
    "loop": lambda x, t: lax.scan(lambda c, y: (c * 0.5 + y, c), x[:, 0], x.swapaxes(0, 1)),
    "branch": lambda x, t: lax.cond(t.sum() % 2 > 0, lambda: x[:, 1:], lambda: -x[:, :-1]),
    "threefry": lambda x, t: jax.random.uniform(jax.random.key(1), x.shape),
    "rbg": lambda x, t: jax.random.uniform(jax.random.key(1, impl="rbg"), x.shape),
    "windows": lambda x, t: (pool(x), convolve(x)),
    "same": lambda x, t: [f(x, width, "SAME") for f in (pool, convolve) for width in (2, 3)],
    "arithmetic": arithmetic,
    "gradients": gradient(lambda x, t: x[:, 1:] * x[:, :1] + x[:, -1:] + x[:, ::2].sum()),
    "pool_gradient": gradient(lambda x, t: pool(x).sum(1)),
}


@jax.jit
def everything(x, t):
    return {name: jax.tree.leaves(case(x, t)) for name, case in CASES.items()}


def arguments(shape, constraints):
    b, s = export.symbolic_shape(shape, constraints=constraints)
    return jax.ShapeDtypeStruct((b, s, 4), "float32"), jax.ShapeDtypeStruct((b, s), "int32")


def check(function, model, *sizes):
    with shardc.load(shardc.compile(model)) as library:
        for b, s in sizes:
            x, t = normal(b, s, 4), integers(0, 4, b, s)
            got = library(x, t)
            for name, want in zip(got, jax.tree.leaves(function(x, t)), strict=True):
                assert got[name].shape == want.shape, name
                np.testing.assert_allclose(got[name], want, rtol=1e-4, atol=1e-4, err_msg=name)


options = {"mesh": {"x": 2, "y": 2}, "shardings": {"x": ("x", "y", None), "t": ("y", None)}}
model = shardc.export(everything, arguments("b, s", BOUNDS), folder, **options)
check(everything, model, (1, 4), (5, 19))


@jax.jit
def derived(x, t):
    b, s, _ = x.shape
    return (
        jnp.pad(x[:, 4:], ((0, 0), (b, 0), (0, 0)), constant_values=3),  # of nothing, at times
        *lax.top_k(t, s - 1),
        gradient(lambda x, t: pool(x, 3, "SAME"))(x, t),
    )


check(derived, shardc.export(derived, arguments("b, s", BOUNDS), folder, **options), (1, 4), (6, 7))

# A product may have a sum as a factor.
b, s, u = export.symbolic_shape("b, s, u", constraints=[*BOUNDS, "u <= 5"])
flat = jax.jit(lambda x, y: jnp.concatenate([x, y], 1).reshape(-1))
shapes = [jax.ShapeDtypeStruct((b, size), "float32") for size in (s, u)]
with shardc.load(shardc.compile(shardc.export(flat, shapes, folder))) as library:
    x, y = normal(3, 5), normal(3, 2)
    np.testing.assert_array_equal(library(x, y)["result0"], flat(x, y))


# The sizes of a long recording are too many to try one by one, and JAX's spelling of them grows
# with each layer.
@jax.jit
def downsample(x, t):
    for _ in range(6):
        x = pool(x, 3, "SAME")
    return x


check(
    downsample,
    shardc.export(downsample, arguments("b, s", ["b <= 1", "s <= 2000000"]), folder),
    (1, 333),
)

# A size may be a multiple, and the compiler reads the bounds off jax.export's own assertions.
pairs = jax.jit(lambda x, t: x.reshape(x.shape[0], -1, 8) + t[:, ::2, None])
check(pairs, shardc.export(pairs, arguments("b, 2*s", BOUNDS), folder), (3, 10))
shifted = jax.jit(lambda x, t: x[:, 1:].mean(1) + t.sum())


def foreign(constraints):
    exported = export.export(shifted)(*arguments("b, s", constraints))
    (folder / "artifact").write_bytes(exported.mlir_module_serialized)
    (folder / "foreign.mlir").write_text(convert(folder / "artifact"))
    return folder / "foreign.mlir"


check(shifted, foreign(BOUNDS), (6, 20), (2, 5))

for constraints in (["s <= 9"], [*BOUNDS, "b <= s"]):
    try:
        shardc.export(shifted, arguments("b, s", constraints), folder)
    except shardc.Error as error:
        print(error)
    print(subprocess.run(["shardc", "explain", foreign(constraints)], capture_output=True).stderr)
# CHECK: the size 'b' has no upper bound. {{.*}} constraints=["b <= 1024"]
# CHECK-NEXT: dimension 0 of argument 0 has no upper bound
# CHECK-NEXT: the constraint 'b <= s' is no bound on a single size
# CHECK-NEXT: asserts more than the bounds of single sizes: {{.*}}b <= s
