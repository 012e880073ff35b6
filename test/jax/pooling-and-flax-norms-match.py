# REQUIRES: jax
# RUN: %python %s %t

import jax
import numpy as np
from against_jax import compare, integers, normal, with_gradients
from flax import linen as nn
from jax import lax

images = normal(2, 9, 8, 3)
# Windows with ties, with NaN before and after a number, and with nothing above the padding.
edges = np.float32([-np.inf] * 8 + [0, 1, 1, np.nan])[integers(0, 12, 4, 41)]


def extreme(initial, combine, window):
    return lambda x: lax.reduce_window(x, initial, combine, (1, window), (1, 2), "SAME")


def norm(layer):
    variables = layer.init(jax.random.key(0), images)
    return lambda x: layer.apply(variables, x, mutable=["batch_stats"])[0]


cases = {
    "max": with_gradients(lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"), images),
    "average": with_gradients(lambda x: nn.avg_pool(x, (3, 2), (2, 3), "SAME", False), images),
    "ties": with_gradients(extreme(-np.inf, lax.max, 3), edges),
    "long_ties": with_gradients(extreme(np.inf, lax.min, 35), -edges),
    "batch_norm": with_gradients(norm(nn.BatchNorm(use_running_average=False)), images),
    "group_norm": with_gradients(norm(nn.GroupNorm(3)), images),
}
compare(cases)
