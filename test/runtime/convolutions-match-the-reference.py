# The runtime's convolutions, at sizes that it cuts into blocks and bands. The data are small
# integers, so every sum is exact in any order.
# RUN: %python %s %t 40
# RUN: env ONEDNN_MAX_CPU_ISA=AVX2 SHARDC_MAX_ISA=avx2 %python %s %t 20

import math
import random
import sys

import differential.convolution  # noqa: F401  (registers the reference)
import numpy as np
from differential.cases import Suite, integers

NAMES = ["convolution_input_gradient", "convolution_kernel_gradient", "convolution"]
rng = random.Random(sys.argv[2])
suite = Suite()
suite.setup.also_one_rank = False


def add_case(computed, type, batch, groups, inputs, outputs, dims):
    """Each of `dims` is (length, width, stride, dilation, low, high)."""
    lengths, widths, strides, gaps, low, high = map(list, zip(*dims, strict=True))
    places = [(n + a + b - (k - 1) * d - 1) // s + 1 for n, k, s, d, a, b in dims]
    sizes = {"o": groups * outputs, "i": inputs} | dict(zip("MNO", widths, strict=False))
    spatial, offsets = "ABC"[: len(dims)], "MNO"[: len(dims)]
    kernel = rng.choice([f"oi{offsets}", f"{offsets}io"])
    shapes = [
        (batch, *lengths, groups * inputs),
        tuple(sizes[letter] for letter in kernel),
        (batch, *places, groups * outputs),
    ]
    if min(places) < 1 or math.prod(shapes[1]) * batch * math.prod(places) > 2e8:
        return
    if max(map(math.prod, shapes)) > 5e5:
        return
    case = suite.case(NAMES[computed], ulps=0)
    operands = [
        case.input(integers(-3, 4, *s), type) for i, s in enumerate(shapes) if i != computed
    ]
    if computed != 1:
        operands[computed // 2].frozen = rng.random() < 0.5
    attrs = {"equation": f"b{spatial}i,{kernel}->b{spatial}o", "groups": groups}
    attrs |= {"strides": strides, "low": low, "kernel_dilation": gaps}
    if computed == 2:
        attrs |= {"high": high, "input_dilation": [1] * len(dims)}
    y = case.op(NAMES[computed], *operands, type="f32", shape=shapes[computed], **attrs)
    if computed != 1 and rng.random() < 0.5:
        y = case.op("mul", y, case.input(integers(-3, 4, y.shape[-1])))
        residual = integers(-3, 4, *y.shape).astype(float)
        residual.flat[0] = np.nan
        case.op("max", case.op("sub", y, case.input(residual)), case.input(0))


def random_dim(longest):
    width = rng.choice([1, 1, 2, 3, 3, 3, 4, 7])
    stride, gap = rng.choice([1, 1, 1, 2, 2, 3]), rng.choice([1, 1, 1, 1, 2, 3])
    edges = [rng.choice([0, width // 2, width // 2, (width - 1) * gap, 5, -1]) for _ in range(2)]
    return rng.choice([1, 2, 7, rng.randint(1, longest), longest]), width, stride, gap, *edges


# The last band of these has a depth of one, and a packed kernel was made for a deeper one.
for _ in range(4):
    add_case(2, "f32", 1, 1, 8, 64, [(5, 1, 1, 1, 0, 0), (20, 3, 1, 1, 1, 1), (24, 1, 1, 1, 0, 0)])
# The kernel's gradient, where the windows are deeper than the input.
add_case(1, "f32", 2, 1, 16, 16, [(3, 7, 1, 1, 6, 1), (3, 1, 2, 1, 0, 0), (9, 5, 2, 1, 2, 4)])
add_case(1, "f16", 1, 1, 64, 40, [(2, 7, 1, 1, 6, 5), (1, 1, 2, 1, 0, 5), (1, 3, 1, 1, 2, 1)])
while len(suite.cases) < int(sys.argv[2]):
    count = rng.choice([1, 2, 2, 2, 3])
    dims = [random_dim([3000, 60, 12][count - 1]) for _ in range(count)]
    features = [rng.choice([1, 3, 8, 16, 17, 40, 64, 192, 256]) for _ in range(2)]
    groups = rng.choice([1, 1, 1, 2, 19, 32])
    features = [1, rng.choice([1, 1, 2])] if groups > 2 else features
    type = rng.choice(["f32", "f32", "bf16", "bf16", "f16"])
    add_case(len(suite.cases) % 3, type, rng.choice([1, 1, 2, 5]), groups, *features, dims)
suite.run()
