# REQUIRES: jax
# RUN: env JAX_ENABLE_X64=1 %python %s %t

import jax
import jax.numpy as jnp
import numpy as np
from against_jax import compare
from jax import lax

normal = np.random.default_rng(0).standard_normal
x, w = normal((7, 11)), normal((11, 11))
# JAX 0.10's erf_inv rounds x * x, so near 1 it is a reference only where that loses nothing.
near_one = 1 - 0.5 ** np.r_[1:27, 44:53]
unit = np.concatenate([np.tanh(normal(40)), near_one, [0, 1, -1]])


def loss(w, x):
    hidden = jax.nn.gelu(jax.nn.standardize(x @ w, epsilon=0.3), approximate=False)
    mixed = jax.nn.softmax(hidden @ hidden.T * 0.3) @ w[jnp.arange(7) % 3]
    return -jax.nn.log_softmax(mixed)[jnp.arange(7), jnp.arange(7)].mean()


cases = {name: (getattr(lax, name), x) for name in ["sinh", "asinh", "atan", "lgamma", "digamma"]}
cases |= {
    "loss": (jax.value_and_grad(loss), w, x),
    "erfc": (lambda x: jnp.log(lax.erfc(x)), np.linspace(-3, 26, 90)),
    "erf_inv": (lax.erf_inv, unit),
    "zeta": (lax.zeta, 1.5 + x**2, 0.5 + x[::-1] ** 2),
    "rows": (lambda x: (x.max(1), x.prod(0), x.argmin(1), jnp.sort(x), x.cumsum(1)), 1 + x * 1e-9),
    "bits": (lambda x: (lax.nextafter(x, -x) - x, lax.reduce_precision(x, 11, 30) - x), x),
    "mixed": (lambda x: jnp.dot(x, x.T, preferred_element_type=float), x.astype(np.float32)),
    "rotary": (lambda n: jnp.cos(n[:, None] * 1e4 ** -jnp.linspace(0, 1, 8)), np.arange(9) * 10),
}
compare(cases)
