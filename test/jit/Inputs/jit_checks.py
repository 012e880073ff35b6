"""What the tests of shardc.jit share: four CPU devices, and comparisons with JAX."""

import contextlib
import re

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
_random = np.random.default_rng(0)


def named(*spec, on=mesh):
    return NamedSharding(on, PartitionSpec(*spec))


def normal(shape, sharding=None):
    values = _random.standard_normal(shape, np.float32)
    return values if sharding is None else jax.device_put(values, sharding)


def same(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted), (got, wanted)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert jax.typeof(a).weak_type == jax.typeof(b).weak_type, (a, b)
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5, strict=True)


def is_sharded(array, sharding):
    assert array.sharding.is_equivalent_to(sharding, array.ndim), array.sharding


def regions(lowered):
    """How many planned functions a program has."""
    return lowered.as_text().count("sdy.manual_computation")


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error), re.DOTALL), error
    else:
        raise AssertionError(f"nothing was raised, but {pattern!r} was expected")


@contextlib.contextmanager
def compilations(wanted):
    seen = []

    def listen(event, _seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield
    jax.monitoring.unregister_event_duration_listener(listen)
    assert len(seen) == wanted, f"{len(seen)} compilations, not {wanted}"
