# REQUIRES: jax
# RUN: env XLA_FLAGS=--xla_force_host_platform_device_count=4 %python %s

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax import lax
from jax.experimental import pallas
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
random = np.random.default_rng(0)


def normal(shape, *spec, dtype=np.float32):
    values = random.normal(size=shape) + 1j * random.normal(size=shape)
    values = values if np.issubdtype(dtype, np.complexfloating) else values.real
    return jax.device_put(values.astype(dtype), NamedSharding(mesh, P(*spec)))


def check(function, *args, sends=None, reference=None):
    """Compares with JAX on one device, and returns the plan."""
    planned = shardc.jit(function)
    wanted = jax.jit(reference or function)(*map(np.asarray, args))
    for got, one in zip(*map(jax.tree.leaves, (planned(*args), wanted)), strict=True):
        assert got.dtype == one.dtype
        np.testing.assert_allclose(got.astype(complex), one.astype(complex), rtol=2e-4, atol=2e-4)
    plan = planned.explain(*args).summary()
    assert sends is None or (plan["bytes_sent"] > 0) == sends, plan
    return plan


rows, columns = normal((8, 16), "x"), normal((8, 16), "x", "y")
waves = normal((8, 16), "x", dtype=np.complex64)

# Complex numbers, inside the function, in a loop and at its ports.
check(lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * 2j), rows, sends=False)
check(jax.grad(lambda x: jnp.abs(jnp.fft.rfft(x)).sum()), columns, sends=True)
check(lambda z: lax.fori_loop(0, 3, lambda _, y: jnp.fft.fft(y) / 4 + z, z), waves, sends=False)
check(lambda z: ((z.T @ z.conj()).sum(0), z.mean(), z[1:, ::2], z), waves)
check(lambda z: jnp.fft.fftshift(z, 1)[:, ::2], waves, sends=False)
check(lambda x: (x.astype(jnp.float8_e3m4), x.astype(jnp.int4).astype(int)), rows, sends=False)


# LAPACK's calls have Shardy's rules. Five matrices cannot be split evenly.
def factored(a):
    return jnp.linalg.cholesky(a @ a.mT + jnp.eye(4))


def of_five(a):
    return factored(lax.with_sharding_constraint(a[:5], NamedSharding(mesh, P("x"))))


matrices = normal((8, 4, 4), ("x", "y"))
check(factored, matrices, sends=False)
check(of_five, matrices, reference=lambda a: factored(a[:5]))
check(jax.grad(lambda a: jnp.linalg.slogdet(factored(a))[1].sum()), normal((4, 4), "x", "y"))


# Ops with regions, and with functions of their own.
def pooled(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3), (1, 2), "SAME")


check(jax.grad(lambda x: (pooled(x) ** 2).sum()), rows, sends=False)
check(lambda x: lax.approx_max_k(x, 2), columns)
check(lambda x: x.at[jnp.array([1, 6])].apply(jnp.sin), columns)
check(lambda x: x + jax.random.uniform(jax.random.key(1, impl="rbg"), x.shape), columns)


# A call without a rule runs on whole tensors, and the plan says so.
def raw_cholesky(a):
    types = jax.ShapeDtypeStruct(a.shape, a.dtype), jax.ShapeDtypeStruct(a.shape[:1], np.int32)
    call = jax.ffi.ffi_call("lapack_spotrf_ffi", types, input_output_aliases={0: 0})
    return call(a @ a.mT + jnp.eye(4), uplo=np.uint8(ord("L")))


plan = check(raw_cholesky, matrices, sends=True)
assert [entry["op"] for entry in plan["ops_without_rule"]] == ["lapack_spotrf_ffi"], plan
shardc.register_rule("lapack_spotrf_ffi", "bij->bij,b", whole="ij")
check(lambda a: raw_cholesky(a), matrices, sends=False)
shardc.register_rule("lapack_spotrf_ffi", "bi->bi,b")
try:
    shardc.jit(lambda a: raw_cholesky(a))(matrices)
    raise AssertionError("a bad rule was accepted")
except shardc.Error as error:
    assert "gives 2 dimensions to operand 0 (8 x 4 x 4 x f32)" in str(error), error


# A kernel under custom_partitioning is traced again for its shards.
def product(x, w):
    def kernel(x, w, y):
        y[...] = x[...] @ w[...]

    shapes.append(x.shape)
    type = jax.ShapeDtypeStruct((len(x), w.shape[1]), x.dtype)
    return pallas.pallas_call(kernel, type, interpret=True)(x, w)


def partition(mesh, operands, result):
    shardings = tuple(x.sharding for x in operands)
    return mesh, lambda x, w: lax.psum(product(x, w), "y"), result.sharding, shardings


shapes, weights = [], normal((16, 2), "y")
check(product, columns, weights)
partitioned = custom_partitioning(product)
partitioned.def_partition(partition, sharding_rule="m k, k n -> m n", reduction_factors=("k",))
check(lambda x, w: partitioned(x, w), columns, weights, reference=jnp.matmul)
assert (4, 8) in shapes, shapes


# A rule may name a dimension that only `partition` knows how to split. It then stays whole.
def by_partition(function, make_local, spec_for):
    def partition(mesh, operands, result):
        spec = spec_for(operands[0].sharding.spec)
        return mesh, make_local(spec), NamedSharding(mesh, spec), (NamedSharding(mesh, spec),)

    wrapped = custom_partitioning(lambda x: function(x))
    wrapped.def_partition(partition, sharding_rule="... i -> ... i")
    return lambda x: wrapped(x)


def centred(x):
    return x - x.sum(1, keepdims=True)


def centred_by_psum(spec):
    return lambda x: x - lax.psum(x.sum(1, keepdims=True), spec[1] or ())


def numbered(x):
    return x + jnp.arange(x.shape[1])


def numbered_by_place(spec):
    return lambda x: numbered(x) + (lax.axis_index(spec[1]) * x.shape[1] if spec[1] else 0)


def refusing_columns(spec):
    if spec[1]:
        raise ValueError("the last dimension must be whole")
    return spec


for function, make_local, spec_for in [
    (jnp.fft.fft, lambda _: jnp.fft.fft, lambda spec: P(spec[0], None)),  # JAX's own example
    (centred, centred_by_psum, lambda spec: spec),
    (numbered, numbered_by_place, lambda spec: spec),
    (centred, lambda _: centred, refusing_columns),
]:
    wrapped = by_partition(function, make_local, spec_for)
    check(wrapped, columns, reference=function)
    check(wrapped, rows, reference=function, sends=False)
