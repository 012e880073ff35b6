# Pooling, its choice at ties, NaN and infinities, and unpooling: unrolled, and in loops.
# RUN: %python %s %t

import numpy as np
from differential import pooling  # noqa: F401  (registers the ops' meanings)
from differential.cases import Suite, along, integers, normal

suite = Suite({"x": 3})


def windows(window, strides, low, dilation=None):
    return {
        "window": window,
        "strides": strides,
        "low": low,
        "dilation": dilation or [1] * len(low),
    }


# The image's shape, the pooled shape, the windows, and the dimension that is sharded.
GEOMETRIES = {
    "channels_first": ((2, 7, 37), (2, 4, 19), windows([1, 3, 3], [1, 2, 2], [0, 1, 1]), 1),
    "channels_last": ((8, 9, 18), (4, 4, 18), windows([2, 2, 1], [2, 2, 1], [0, 0, 0]), 0),
    "dilated": ((4, 23), (4, 8), windows([1, 3], [1, 3], [0, 4], [1, 2]), 1),
    "cropped_and_overhanging": ((5, 9), (3, 6), windows([2, 2], [1, 2], [-1, 0]), 0),
    "large": ((14, 13, 3), (4, 3, 3), windows([6, 6, 1], [3, 4, 1], [2, 0, 0]), 0),
    "large_and_dilated": ((2, 90), (2, 11), windows([1, 33], [1, 3], [0, 3], [1, 2]), 0),
    "separable": ((9, 8), (9, 8), windows([5, 5], [1, 1], [2, 2]), 1),
}

for name, (image, pooled, attrs, dim) in GEOMETRIES.items():
    sharding = along(len(image), x=dim)
    special = np.array([-np.inf] * 12 + [0, 1, 1, np.nan])[integers(0, 16, *image)]
    special[..., :2] = -np.inf
    case = suite.case(name, ulps=0.5)
    x, dy = case.input(special, sharding=sharding), case.input(integers(-9, 9, *pooled))
    case.op("pool", x, shape=pooled, kind="max", **attrs)
    case.op("unpool", dy, shape=image, **attrs)
    for by_comparison in (False, True):
        offsets = case.op(
            "pool_argmax", x, type="ui8", shape=pooled, by_comparison=by_comparison, **attrs
        )
        case.op("unpool", dy, offsets, shape=image, **attrs)
        case.keep(offsets)
    case = suite.case(name, "sum")
    case.op("pool", case.input(normal(*image), "bf16", sharding), shape=pooled, kind="sum", **attrs)

# The first real element wins, although a halo's padding ties with it.
case = suite.case("corner_of_padding")
rows, attrs = along(2, x=0), windows([3, 3], [1, 1], [1, 1])
x = case.input(np.zeros((600, 64)), "ui8", rows)
case.op("pool_argmax", x, shape=(600, 64), sharded=rows, **attrs)

image, pooled, attrs, _ = GEOMETRIES["dilated"]
for type in ["f16", "f64", "i8", "ui32", "i1"]:
    case = suite.case("smallest", type)
    x = case.input(integers(-2, 3, *image), type)
    case.op("pool", x, shape=pooled, kind="min", **attrs)
    case.op("pool_argmax", x, type="i64", shape=pooled, smallest=True, **attrs)

case = suite.case("offsets_outside_the_window_are_dropped")
offsets = case.input(integers(-2, 6, *pooled), "i32")
case.op("unpool", case.input(normal(*pooled)), offsets, shape=image, **attrs)

case = suite.case("long_windows_share_blocks")
case.op("pool", case.input(normal(2000)), shape=[2000], kind="sum", **windows([203], [1], [101]))

# An f32 sum of squares would lose every digit of this variance.
case = suite.case("variance_far_from_zero", ulps=4)
x = case.input(16384 + np.resize([-1.0, 1, 1, -1, 2, -2], (6, 2, 24)), sharding=along(3, x=0))
case.op("normalize", x, dims=[0, 2], epsilon=0.0)

suite.run()
