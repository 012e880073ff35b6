"""What each op computes on whole tensors, as the op reference words it.

Floats of every type are float64 arrays; integers keep their width, and wrap. An op is a function
of a Call, its operands and its attributes.
"""

import functools
import itertools
import math
from fractions import Fraction
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from .program import REALS, TYPES, stored, widened

OPS = {}


class Call(NamedTuple):
    shape: tuple  # of the first result
    type: str
    operand_type: str
    sizes: dict


class BadIndex(Exception):
    """The call must fail."""


class Undefined(Exception):
    """No single answer is right."""


def op(function):
    OPS[function.__name__.rstrip("_")] = function
    return function


def evaluate(name, call, operands, attrs):
    with np.errstate(all="ignore"):
        results = OPS[name](call, *operands, **attrs)
    return [np.asarray(r) for r in (results if isinstance(results, tuple) else [results])]


def is_float(x):
    return x.dtype.kind == "f"


# ---- Elementwise


def on_integers(function):
    """Lifts a function of a width and Python integers to arrays, wrapping its result."""

    def lifted(*arrays):
        dtype = arrays[0].dtype
        bits = 8 * dtype.itemsize
        each = np.vectorize(lambda *x: function(bits, *map(int, x)) % 2**bits, otypes=[np.uint64])
        return each(*arrays).astype(dtype)

    return lifted


def by_kind(for_floats, for_integers):
    return lambda x, y: for_floats(x, y) if is_float(x) else on_integers(for_integers)(x, y)


def quotient(bits, x, y):
    return -1 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def power(bits, x, y):
    return pow(x, abs(y), 2**bits) if y >= 0 or abs(x) == 1 else 0


def shift_right_signed(bits, x, y):
    half = 2 ** (bits - 1)
    return (x + half) % 2**bits - half >> min(y % 2**bits, bits)


def fused(x, y, addend):
    plain = x * y + addend
    return float(Fraction(x) * Fraction(y) + Fraction(addend)) if math.isfinite(plain) else plain


# These hold for moderate arguments, and those of the gamma family only for positive ones.
erfc, gamma = (np.vectorize(f, otypes=[np.float64]) for f in (math.erfc, math.gamma))
normal_quantile = np.vectorize(
    lambda p: NormalDist().inv_cdf(p) if 0 < p < 1 else math.nan, otypes=[np.float64]
)
TERMS = 200  # of a series, after which Euler and Maclaurin's formula gives the rest


def zeta(s, x):
    end = x + TERMS
    rest = end / (s - 1) + 1 / 2 + s / (12 * end) - s * (s + 1) * (s + 2) / (720 * end**3)
    return ((x[..., None] + np.arange(TERMS)) ** -s[..., None]).sum(-1) + rest * end**-s


def digamma(x):
    end = x + TERMS
    rest = np.log(end) - 1 / (2 * end) - 1 / (12 * end**2) + 1 / (120 * end**4)
    return rest - (1 / (x[..., None] + np.arange(TERMS))).sum(-1)


def scaled_bessel(order, x):
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return (np.exp(x[..., None] * np.cos(angles)) * np.cos(order * angles)).mean(-1) / np.exp(
        abs(x)
    )


ELEMENTWISE = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "erfc": erfc,
    "erfcx": lambda x: np.exp(x * x) * erfc(x),
    "erfinv": lambda x: normal_quantile((x + 1) / 2) / math.sqrt(2),
    "ndtri": normal_quantile,
    "lgamma": np.vectorize(lambda x: math.lgamma(x) if x > 0 else math.nan, otypes=[np.float64]),
    "digamma": digamma,
    "i0e": lambda x: scaled_bessel(0, x),
    "i1e": lambda x: scaled_bessel(1, x),
    "zeta": zeta,
    "polygamma": lambda n, x: -np.cos(np.pi * n) * gamma(n + 1) * zeta(n + 1, x),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "popcount": on_integers(lambda bits, x: (x % 2**bits).bit_count()),
    "clz": on_integers(lambda bits, x: bits - (x % 2**bits).bit_length()),
    "not": np.invert,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": by_kind(np.divide, quotient),
    "rem": by_kind(np.fmod, lambda bits, x, y: x - y * quotient(bits, x, y)),
    "pow": by_kind(np.power, power),
    "atan2": np.arctan2,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": on_integers(lambda bits, x, y: x << min(y % 2**bits, bits)),
    "shift_right": on_integers(lambda bits, x, y: x % 2**bits >> min(y % 2**bits, bits)),
    "shift_right_signed": on_integers(shift_right_signed),
    "where": np.where,
    "fma": np.vectorize(fused, otypes=[np.float64]),
    "lerp": lambda start, end, weight: start + weight * (end - start),
}
OPS |= {name: lambda call, *x, f=f: f(*x) for name, f in ELEMENTWISE.items()}
PREDICATES = ["eq", "ne", "lt", "le", "gt", "ge"]


@op
def compare(call, x, y, predicate):
    return getattr(x, f"__{predicate}__")(y)


@op
def nextafter(call, x, toward):
    return widened(np.nextafter(stored(x, call.type), stored(toward, call.type)), call.type)


@op
def cast(call, x):
    if call.type in REALS:
        return x.astype(np.float64)
    dtype = TYPES[call.type]
    if call.type == "i1" or not is_float(x):
        return x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    saturate = np.vectorize(lambda v: int(min(max(float(v), low), high)), otypes=[dtype])
    return saturate(np.where(np.isnan(x), 0, x))


@op
def bitcast(call, x):
    return widened(stored(x, call.operand_type).view(TYPES[call.type]), call.type)


# ---- Sources


def positions(shape, dim):
    return np.indices(shape, sparse=True)[dim]


@op
def constant(call, value):
    return widened(value, call.type)


@op
def size_value(call, name):
    return np.int64(call.sizes[name])


@op
def iota(call, dim):
    return cast(call, np.broadcast_to(positions(call.shape, dim), call.shape))


@op
def random(call, seed, stream):
    """The op promises no particular generator. This one, SplitMix64, pins today's values."""

    def split_mix(state, index):
        x = state + (index + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
        return x ^ x >> 31

    state = split_mix(seed.astype(np.uint64), np.int64(stream).astype(np.uint64))
    indices = np.arange(math.prod(call.shape), dtype=np.uint64).reshape(call.shape)
    return (split_mix(state, indices) >> 40) / 2**24


# ---- Contractions and reductions

COMBINERS = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}


def neutral(kind, x):
    if kind in ("sum", "product"):
        return int(kind == "product")
    if x.dtype == bool:
        return kind == "min"
    low, high = (-np.inf, np.inf) if is_float(x) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return low if kind == "max" else high


def contract(equation, *operands):
    """Looking for a good order and for BLAS pays only if there is much to do."""
    letters = "".join(parse(equation)[0])
    sizes = dict(zip(letters, (size for x in operands for size in x.shape), strict=True))
    is_large = is_float(operands[0]) and math.prod(sizes.values()) > 100000
    return np.einsum(equation, *operands, optimize=is_large)


@op
def einsum(call, *operands, equation):
    return contract(equation, *operands)


@op
def reduce(call, x, kind, dims):
    if kind == "mean":
        return reduce(call, x, "sum", dims) / np.float64(math.prod(x.shape[dim] for dim in dims))
    keep = len(call.shape) == x.ndim
    return COMBINERS[kind].reduce(x, tuple(dims), x.dtype, keepdims=keep, initial=neutral(kind, x))


@op
def argmax(call, x, dim, smallest=False):
    if x.shape[dim] == 0:
        raise Undefined
    keep = len(call.shape) == x.ndim
    return (np.argmin if smallest else np.argmax)(x, dim, keepdims=keep).astype(TYPES[call.type])


@op
def scan(call, x, kind, dim, reverse=False):
    flip = (lambda y: np.flip(y, dim)) if reverse else (lambda y: y)
    return flip(COMBINERS[kind].accumulate(flip(x), dim, x.dtype))


@op
def argsort(call, x, descending=False):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # all NaNs share the top rank
    order = np.argsort(-ranks if descending else ranks, kind="stable")
    return order[..., : call.shape[-1]].astype(np.int32)


def rows_beside_values(rows, values):
    """Both with the values' dimensions, and then that of the rows."""
    ones = (1,) * (values.ndim + 1 - rows.ndim)
    return rows.reshape(*rows.shape[:-1], *ones, rows.shape[-1]), values[..., None]


@op
def searchsorted(call, rows, values, right=False):
    rows, values = rows_beside_values(rows, values)
    precedes = (rows <= values) if right else (rows < values)
    precedes |= (values != values) & (right | (rows == rows))
    return precedes.sum(-1).astype(TYPES[call.type])


def padded_coordinate(x, size, padding, align_corners):
    if padding == "reflection":
        low, span = (0, max(size - 1, 1)) if align_corners else (-0.5, size)
        x = low + span - np.abs((x - low) % (2 * span) - span)
    return x if padding == "zeros" else np.clip(x, 0, size - 1)


def pixel_weights(x, size, mode, padding, align_corners):
    """Appends a dimension with the weight of every pixel."""
    x = ((x + 1) / 2 * (size - 1) if align_corners else (x + 1) / 2 * size - 0.5)[..., None]
    pad = functools.partial(
        padded_coordinate, size=size, padding=padding, align_corners=align_corners
    )
    pixels = np.arange(size)
    if mode == "nearest":
        return 1.0 * (np.rint(pad(x)) == pixels)
    if mode == "linear":
        return np.maximum(1 - np.abs(pad(x) - pixels), 0)
    weights, a = 0, -0.75
    for place in (np.floor(x) + offset for offset in range(-1, 3)):
        d = np.abs(x - place)
        weight = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
        weights = weights + weight * (pad(place) == pixels)
    return weights


@op
def grid_sample(call, x, grid, mode, padding, align_corners=False):
    spatial = "xyz"[: x.ndim - 2]
    weights = [
        pixel_weights(grid[..., -1 - i], size, mode, padding, align_corners)
        for i, size in enumerate(x.shape[2:])
    ]
    return np.einsum(f"nc{spatial},{','.join(f'n...{c}' for c in spatial)}->nc...", x, *weights)


@op
def ctc_loss(call, log_probs, targets, input_lengths, target_lengths, blank):
    """Adds up every sequence of classes that spells the labels."""
    frames, samples, classes = log_probs.shape
    losses = np.full(samples, np.nan)
    for n, (used, length) in enumerate(zip(input_lengths, target_lengths, strict=True)):
        if 0 <= used <= frames and 0 <= length <= targets.shape[1]:
            labels = targets[n, :length].tolist()
            paths = [
                log_probs[range(used), n, path].sum()
                for path in map(list, itertools.product(range(classes), repeat=used))
                if [c for c, _ in itertools.groupby(path) if c != blank] == labels
            ]
            losses[n] = -np.logaddexp.reduce(paths, initial=-np.inf)
    return losses


# ---- Movement

for identity in ("constraint", "stop_gradient", "barrier"):
    OPS[identity] = lambda call, *operands: operands


@op
def broadcast(call, x):
    return np.broadcast_to(x, call.shape)


@op
def reshape(call, x):
    return x.reshape(call.shape)


@op
def transpose(call, x, dims):
    return x.transpose(dims)


@op
def reverse(call, x, dims):
    return np.flip(x, dims)


@op
def slice_(call, x, start, step=None):
    for dim, count in enumerate(call.shape):
        first = start[dim] + (x.shape[dim] if start[dim] < 0 else 0)
        x = x.take(first + np.arange(count) * (step[dim] if step else 1), dim)
    return x


@op
def concatenate(call, *operands, dim):
    return np.concatenate(operands, dim)


@op
def pad(call, x, value, low, high, interior=None):
    result = np.full(call.shape, value)
    gaps = interior or [0] * x.ndim
    places = [low[dim] + np.arange(x.shape[dim]) * (gaps[dim] + 1) for dim in range(x.ndim)]
    kept = [(at >= 0) & (at < size) for at, size in zip(places, call.shape, strict=True)]
    result[np.ix_(*(at[k] for at, k in zip(places, kept, strict=True)))] = x[np.ix_(*kept)]
    return result


# ---- Lookups


def parse(equation):
    inputs, output = equation.split("->")
    return inputs.split(","), output


def aligned(x, term, target):
    """`x` with its dimensions in the order of `target`, and size 1 for the letters it lacks."""
    x = x.transpose([term.index(letter) for letter in target if letter in term])
    return np.expand_dims(x, [i for i, letter in enumerate(target) if letter not in term])


def checked(indices, bound, out_of_range):
    """Indices that are safe to use, and which of them count."""
    valid = (indices >= 0) & (indices < bound)
    if out_of_range == "error" and not valid.all():
        raise BadIndex
    nearest = np.where(valid, indices.astype(np.int64), np.where(indices < 0, 0, bound - 1))
    return nearest, valid | (out_of_range == "clamp")


def addresses(table_shape, indices, equation, shape, out_of_range):
    """For each element of a gather's result: whether it is valid, and where the valid ones lie."""
    (table, *terms), output = parse(equation)
    lookups = iter(zip(indices, terms, strict=True))
    where, valid = [], np.ones(shape, bool)
    for letter, bound in zip(table, table_shape, strict=True):
        if letter in output:
            at = positions(shape, output.index(letter))
        else:
            at = np.broadcast_to(aligned(*next(lookups), output), shape)
            at, fits = checked(at, bound, out_of_range)
            valid &= fits
        where.append(np.broadcast_to(at, shape))
    return valid, tuple(at[valid] for at in where)


@op
def gather(call, x, *indices, equation, out_of_range="error"):
    valid, where = addresses(x.shape, indices, equation, call.shape, out_of_range)
    result = np.full(call.shape, np.nan if out_of_range == "fill" else 0, x.dtype)
    result[valid] = x[where]
    return result


@op
def scatter(call, x, updates, *indices, kind, equation, out_of_range="error"):
    valid, where = addresses(x.shape, indices, equation, updates.shape, out_of_range)
    result = x.copy()
    if kind == "set":
        result[where] = updates[valid]
    else:
        COMBINERS[kind].at(result, where, updates[valid])
    return result


def row_lookup(indices):
    letters = "abcdefgh"[: indices.ndim]
    return f"vw,{letters}->{letters}w"


@op
def embedding(call, table, indices, padding_idx=None, out_of_range="error"):
    call = call._replace(shape=indices.shape + table.shape[1:])
    return gather(call, table, indices, equation=row_lookup(indices), out_of_range=out_of_range)


@op
def embedding_backward(call, grad, indices, padding_idx=None, out_of_range="error"):
    options = {"kind": "sum", "equation": row_lookup(indices), "out_of_range": out_of_range}
    table = scatter(call, np.zeros(call.shape), grad, indices, **options)
    if padding_idx is not None:
        table[padding_idx : padding_idx + 1] = 0
    return table


# ---- Softmax and normalisation


def exp_below(x, top):
    return np.where(x == -np.inf, 0, np.exp(x - top))


def exp_statistics(x, dim):
    top = np.fmax.reduce(x, dim, keepdims=True, initial=-np.inf)  # a NaN shows in the sum
    return top, np.sum(exp_below(x, np.where(top == np.inf, 0, top)), dim, keepdims=True)


def log_sum_exp(x, dim):
    top, total = exp_statistics(x, dim)
    return top + np.log(total)


def as_records(fields, dim):
    return np.stack([field.squeeze(dim) for field in fields], -1)


@op
def log_softmax(call, x, dim, keeps_infinity=False):
    top, total = exp_statistics(x, dim)
    return np.where(keeps_infinity or top < np.inf, x - top - np.log(total), np.nan)


@op
def softmax(call, x, dim, keeps_infinity=False):
    return np.exp(log_softmax(call, x, dim, keeps_infinity))


@op
def softmax_backward(call, output, grad, dim):
    return output * (grad - np.sum(output * grad, dim, keepdims=True))


@op
def log_softmax_backward(call, output, grad, dim):
    return grad - np.exp(output) * np.sum(grad, dim, keepdims=True)


@op
def softmax_stats(call, x, dim):
    return as_records(exp_statistics(x, dim), dim)


@op
def softmax_finish(call, x, stats, dim, log=False):
    logs = x - np.expand_dims(stats[..., 0] + np.log(stats[..., 1]), dim)
    return logs if log else np.exp(logs)


@op
def softmax_backward_stats(call, output, grad, dim, log=False):
    return np.sum(grad if log else output * grad, dim)[..., None]


@op
def softmax_backward_finish(call, output, grad, stats, dim, log=False):
    total = np.expand_dims(stats[..., 0], dim)
    return grad - np.exp(output) * total if log else output * (grad - total)


def row_mean(x):
    return x.sum(-1, keepdims=True) / max(x.shape[-1], 1)


@op
def layer_norm(call, x, gain=1, bias=0, *, epsilon, rms=False):
    x = x if rms else x - row_mean(x)
    return x / np.sqrt(row_mean(x * x) + epsilon) * gain + bias


@op
def moments(call, x):
    mean = row_mean(x)
    squares = np.sum((x - mean) ** 2, -1, keepdims=True)
    return as_records([np.full_like(mean, x.shape[-1]), mean, squares], -1)


# ---- Cross-entropy


def loss_terms(
    logits, targets, weights, reduction, ignore_index=None, label_smoothing=0, out_of_range="error"
):
    """The weight of each class's -log(p), the rows that count, the rows to fill, the divisor."""
    classes = logits.shape[-1]
    weights = np.ones(classes) if weights is None else weights
    heeded = targets != ignore_index
    targets, valid = checked(np.where(heeded, targets, 0), classes, out_of_range)
    counted = heeded & valid
    hits = (np.arange(classes) == targets[..., None]) * weights
    shares = (1 - label_smoothing) * hits + label_smoothing / classes * weights
    filled = heeded & ~valid & (out_of_range == "fill")
    divisor = np.sum(hits[counted]) if reduction == "mean" else 1
    return shares, counted, filled, divisor


@op
def cross_entropy(call, logits, targets, weights=None, *, reduction, **options):
    if logits.shape[-1] == 0:
        raise Undefined
    shares, counted, filled, divisor = loss_terms(logits, targets, weights, reduction, **options)
    lse = log_sum_exp(logits, -1)
    lse = np.where(lse == np.inf, np.nan, lse)
    losses = np.sum(np.where(shares == 0, 0, shares * (lse - logits)), -1)
    losses = np.where(filled, np.nan, np.where(counted, losses, 0))
    return losses if reduction == "none" else losses.sum() / divisor, lse[..., 0]


@op
def cross_entropy_backward(call, logits, targets, lse, grad, weights=None, *, reduction, **options):
    if logits.shape[-1] == 0:
        raise Undefined
    if options.get("out_of_range") == "drop":
        hits = np.arange(logits.shape[-1]) == targets[..., None]
        return (np.exp(logits - lse[..., None]) - hits) * grad[..., None]
    shares, counted, filled, divisor = loss_terms(logits, targets, weights, reduction, **options)
    if reduction == "mean" and filled.any():
        raise Undefined  # whether a row whose loss is NaN counts in the mean
    slopes = np.exp(logits - lse[..., None]) * shares.sum(-1, keepdims=True) - shares
    return np.where(counted[..., None], slopes * (grad / divisor)[..., None], 0)


@op
def cross_entropy_stats(
    call, logits, targets, weights=1, label_smoothing=None, out_of_range="error"
):
    targets, valid = checked(targets[..., None], logits.shape[-1], out_of_range)
    fields = [*exp_statistics(logits, -1), valid * np.take_along_axis(logits, targets, -1)]
    if label_smoothing is not None:
        gaps = np.where(np.isinf(fields[0]), 0, fields[0]) - logits
        weights = np.broadcast_to(weights, logits.shape)
        fields += [np.sum(terms, -1, keepdims=True) for terms in (weights * gaps, weights)]
    return as_records(fields, -1)


# ---- Attention


def plus_term(scores, term, type):
    total = scores + term
    return total if type is None else np.where(term == 0, total, widened(stored(total, type), type))


class Attention:
    """`scores` has the output's letters, with the keys' letter in place of the last."""

    def __init__(
        self,
        operands,
        equation,
        scale,
        causal=None,
        fill=-np.inf,
        causal_bias=None,
        score_type=None,
    ):
        (self.q, self.k, self.v, *mask), self.out = parse(equation)
        q, k, _, *extra = operands
        self.term = self.out[:-1] + next(letter for letter in self.k if letter not in self.q)
        self.scores = scale * contract(f"{self.q},{self.k}->{self.term}", q, k)
        seen = True
        if mask:
            given = aligned(extra.pop(0), *mask, self.term)
            self.scores, seen = (
                (plus_term(self.scores, given, score_type), True)
                if is_float(given)
                else (self.scores, given)
            )
        if causal:
            query, key = (positions(self.scores.shape, self.term.index(c)) for c in causal)
            seen = seen & (key <= query + sum(extra))
        hidden = fill if causal_bias is None else plus_term(self.scores, causal_bias, score_type)
        self.scores = np.where(seen, self.scores, hidden)
        self.has_slope = seen | (causal_bias is not None)

    def weighted(self, v, below):
        return contract(f"{self.term},{self.v}->{self.out}", exp_below(self.scores, below), v)


@op
def attention(call, *operands, **attrs):
    a = Attention(operands, **attrs)
    lse = log_sum_exp(a.scores, -1)
    return a.weighted(operands[2], lse), lse[..., 0]


@op
def attention_stats(call, *operands, **attrs):
    a = Attention(operands, **attrs)
    top, total = exp_statistics(a.scores, -1)
    return np.concatenate([top, total, a.weighted(operands[2], top)], -1)


@op
def attention_backward(call, *operands, scale, **attrs):
    *inputs, output, lse, grad = operands
    q, k, v = inputs[:3]
    a = Attention(inputs, scale=scale, **attrs)
    p = exp_below(a.scores, lse[..., None])
    dp = contract(f"{a.out},{a.v}->{a.term}", grad, v)
    ds = np.where(a.has_slope, scale * p * (dp - np.sum(grad * output, -1, keepdims=True)), 0)
    return (
        contract(f"{a.term},{a.k}->{a.q}", ds, k),
        contract(f"{a.term},{a.q}->{a.k}", ds, q),
        contract(f"{a.term},{a.out}->{a.v}", p, grad),
    )
