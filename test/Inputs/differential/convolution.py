"""Convolutions and their gradients: what they compute, and their makers."""

import numpy as np

from .makers import NUMBERS, maker, partner, shape_of
from .program import FLOATS, is_fixed, product, wide
from .reference import op

LETTERS = ("biABCD", "oiMNOP", "boABCD")  # of the input, the kernel and the output
# By a size and a stride: the number of windows, and how much more padding than span - 1 gives that.
STRIDED_SIZES = {
    ("n", 1): [("n", 0), ("n1", 1)],
    ("n1", 1): [("n1", 0), ("n", -1)],
    ("n", 2): [("half", 0)],
    ("n1", 2): [("half", -1)],
    ("n", 3): [("third", 0)],
}


def strided_size(g, size, stride):
    """Such a pair for a variable size."""
    g.require((size, stride) in STRIDED_SIZES or stride == 1)
    return g.choice(STRIDED_SIZES.get((size, stride), [(size, 0)]))


def plain_terms(equation):
    """Each tensor's term, and the same letters in PyTorch's order."""
    terms = equation.replace("->", ",").split(",")
    return [(term, plain[: len(term)]) for term, plain in zip(terms, LETTERS, strict=True)]


def meetings(shapes, strides, low, kernel_dilation, input_dilation):
    """For each offset in the kernel: the indices of the inputs and outputs that meet there."""
    for offset in np.ndindex(*shapes[1][2:]):
        inputs, outputs = [], []
        for d, m in enumerate(offset):
            places = np.arange(shapes[2][2 + d])
            at, rest = np.divmod(
                places * strides[d] + m * kernel_dilation[d] - low[d], input_dilation[d]
            )
            exists = (rest == 0) & (at >= 0) & (at < shapes[0][2 + d])
            inputs.append(at[exists])
            outputs.append(places[exists])
        yield [(..., *np.ix_(*inputs)), (..., *offset), (..., *np.ix_(*outputs))]


def compute(call, computed, operands, equation, groups=1, batch_groups=1, **windows):
    """Tensor `computed` of the three, from the other two."""
    tensors = list(operands)
    tensors.insert(computed, np.zeros(call.shape, operands[0].dtype))
    terms = plain_terms(equation)
    x, w, y = (np.einsum(f"{a}->{b}", t).copy() for t, (a, b) in zip(tensors, terms, strict=True))
    count, places = groups * batch_groups, "ABCD"[: x.ndim - 2]
    outputs, inputs = w.shape[0] // count, w.shape[1]
    if batch_groups > 1:
        grouped = x.reshape(count, len(y), inputs, *x.shape[2:]).swapaxes(0, 1)
    else:
        grouped = x.reshape(len(y), count, inputs, *x.shape[2:])
    views = [
        grouped,
        w.reshape(count, outputs, *w.shape[1:]),
        y.reshape(len(y), count, outputs, *y.shape[2:]),
    ]
    names = [f"bgi{places}", "goi", f"bgo{places}"]
    first, second = (i for i in range(3) if i != computed)
    windows = {"input_dilation": [1] * len(places)} | windows
    for at in meetings([x.shape, w.shape, y.shape], **windows):
        views[computed][at[computed]] += np.einsum(
            f"{names[first]},{names[second]}->{names[computed]}",
            views[first][at[first]],
            views[second][at[second]],
            optimize=x.size > 1000 and x.dtype.kind == "f",
        )
    return np.einsum("{1}->{0}".format(*terms[computed]), (x, w, y)[computed])


@op
def convolution(call, *operands, high, **attrs):
    return compute(call, 2, operands, **attrs)


@op
def convolution_input_gradient(call, *operands, **attrs):
    return compute(call, 0, operands, **attrs)


@op
def convolution_kernel_gradient(call, *operands, **attrs):
    return compute(call, 1, operands, **attrs)


def image(g):
    """A tensor with a batch, features and spatial sizes, and its term."""
    x = g.pick(NUMBERS)
    if not 3 <= len(x.shape) <= 5 or g.chance(0.1):
        spatial = [g.choice([g.size(), g.size(), 9, 14]) for _ in range(g.choice([1, 1, 2, 2, 3]))]
        x = g.new_value(g.type(NUMBERS), (g.choice([1, 2, g.size()]), g.size(fixed=True), *spatial))
    term = LETTERS[0][: len(x.shape)]
    term = g.choice([term, term, f"b{term[2:]}i", "".join(g.shuffled(term))])
    g.require(is_fixed([x.shape[term.index("i")]]))
    return x, term


def divisor(g, size):
    return g.choice([d for d in range(1, max(size, 1) + 1) if size % d == 0])


def epilogue(g, y):
    """What follows a convolution in a network, and the runtime may take in."""
    while g.chance(0.6):
        y = g.op(g.choice(["add", "sub", "mul", "max", "min"]), [y, partner(g, y)])


@maker(5)
def convolve(g):
    x, term = image(g)
    sizes, spatial = dict(zip(term, x.shape, strict=True)), len(term) - 2
    name = g.choice(["convolution"] * 3 + ["convolution_input_gradient"] * 1)
    name = "convolution_kernel_gradient" if g.chance(0.2) else name
    is_forward = name == "convolution"

    def each(*choices):
        return [g.choice(choices) for _ in range(spatial)]

    is_spread = is_forward and g.chance(0.25)
    strides = each(1) if is_spread and g.chance(0.7) else each(1, 1, 1, 2, 2, 3)
    widths, gaps = each(1, 2, 3, 3, 4), each(1, 1, 1, 1, 2, 3)
    low, high = each(0, 0, 1, 1, 2, 5, -1), each(0, 0, 1, 1, 2, 5, -2)
    spread = each(1, 2, 2, 3) if is_spread else each(1)
    if g.chance(0.15):
        widths, gaps, low, high = strides, each(1), each(0), each(0)
    groups = divisor(g, sizes["i"]) if g.chance(0.4) else 1
    batch_groups = 1
    if is_forward and groups == 1 and is_fixed(x.shape) and g.chance(0.15):
        batch_groups = divisor(g, sizes["b"])
    outputs = groups * batch_groups * g.choice([1, 1, 2, 3, g.size(fixed=True)])
    kernel = {"o": outputs, "i": sizes["i"] // groups} | dict(zip("MNO", widths, strict=False))
    out = {"b": sizes["b"] // batch_groups if batch_groups > 1 else sizes["b"], "o": outputs}
    for d, letter in enumerate("ABC"[:spatial]):
        if not is_fixed([sizes[letter]]):
            g.require(max(spread) == 1 or (max(strides) == 1 and sizes[letter] in ("n", "n1")))
            out[letter], more = strided_size(g, sizes[letter], strides[d])
            if spread[d] > 1:
                out[letter], more = product([sizes[letter], spread[d]]), spread[d] - 1
            high[d] = (widths[d] - 1) * gaps[d] + more - low[d]
            continue
        padded = max(0, (sizes[letter] - 1) * spread[d] + 1) + low[d] + high[d]
        out[letter] = (padded - (widths[d] - 1) * gaps[d] - 1) // strides[d] + 1
        g.require(out[letter] > 0)
    terms = [term, "".join(g.shuffled(kernel)), term.replace("i", "o")]
    if g.chance(0.2):
        terms[2] = "".join(g.shuffled(terms[2]))
    w_shape, y_shape = shape_of(terms[1], kernel), shape_of(terms[2], out)
    attrs = {"equation": "{},{}->{}".format(*terms), "groups": groups}
    attrs |= {"strides": strides, "low": low, "kernel_dilation": gaps}
    type = wide(x.type) if x.type in FLOATS and g.chance(0.2) else x.type
    if name == "convolution_kernel_gradient":
        g.op(name, [x, g.operand(x.type, y_shape)], type, w_shape, **attrs)
        return
    w = g.operand(x.type, w_shape)
    if is_forward:
        if g.chance(0.2):
            w = g.op("reverse", [w], dims=[d for d, c in enumerate(terms[1]) if c in "MNO"])
        attrs |= {"high": high, "input_dilation": spread, "batch_groups": batch_groups}
        epilogue(g, g.op(name, [x, w], type, y_shape, **attrs))
    else:
        epilogue(g, g.op(name, [w, g.operand(x.type, y_shape)], type, x.shape, **attrs))
