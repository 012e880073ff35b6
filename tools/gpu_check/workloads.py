"""The benchmarks, as shardc programs in bf16. peers.py has the same work in PyTorch."""

import math
from dataclasses import dataclass


@dataclass
class Operand:
    shape: tuple[int, ...]
    type: str = "bf16"
    scale: float = 1  # of random floats; indices lie below it

    def __str__(self) -> str:
        return f"tensor<{'x'.join([*map(str, self.shape), self.type])}>"

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * {"bf16": 2, "f32": 4, "i64": 8}[self.type]


@dataclass
class Workload:
    name: str
    peer: str  # a function of peers.py
    inputs: list[Operand]
    model: str
    bytes: int  # that must move, or 0 if arithmetic is the limit


def _function(inputs: list[Operand], results: list[Operand], body: str) -> str:
    """The inputs are %a0, %a1, ..., and the body defines %r0, %r1, ..."""
    arguments = ", ".join(f"%a{i}: {operand}" for i, operand in enumerate(inputs))
    types = ", ".join(map(str, results))
    values = ", ".join(f"%r{i}" for i in range(len(results)))
    return f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {values} : {types}\n}}\n"


def _streaming(peer: str, inputs: list[Operand], results: list[Operand], body: str) -> Workload:
    name = f"{peer} {'x'.join(map(str, inputs[0].shape))}"
    moved = sum(operand.bytes for operand in inputs + results)
    return Workload(name, peer, inputs, _function(inputs, results, body), moved)


def _rows(count: int, length: int) -> list[Workload]:
    x, row = Operand((count, length)), Operand((count,), "f32")
    ids, output = Operand((count,), "i64", length), Operand(x.shape, scale=1 / length)
    return [
        _streaming("softmax", [x], [x], f"%r0 = spmd.softmax %a0 dim 1 : ({x}) -> {x}"),
        _streaming(
            "softmax_backward",
            [output, x],
            [x],
            f"%r0 = spmd.softmax_backward %a0, %a1 dim 1 : ({x}, {x}) -> {x}",
        ),
        _streaming(
            "cross_entropy",
            [x, ids],
            [row],
            f'%r0, %lse = spmd.cross_entropy "none" %a0, %a1 : ({x}, {ids}) -> ({row}, {row})',
        ),
        _streaming(
            "cross_entropy_backward",
            [x, ids, row, row],
            [x],
            '%r0 = spmd.cross_entropy_backward "none" %a0, %a1, %a2, %a3'
            f" : ({x}, {ids}, {row}, {row}) -> {x}",
        ),
    ]


def _embedding(tokens: int, width: int, vocabulary: int) -> Workload:
    table, rows = Operand((vocabulary, width)), Operand((tokens, width))
    ids = Operand((tokens,), "i64", vocabulary)
    body = f"%r0 = spmd.embedding %a0, %a1 : ({table}, {ids}) -> {rows}"
    workload = _streaming("embedding", [table, ids], [rows], body)
    workload.bytes = 2 * rows.bytes
    return workload


def _head_and_loss(tokens: int, width: int, vocabulary: int) -> Workload:
    x, table = Operand((tokens, width)), Operand((vocabulary, width), scale=width**-0.5)
    ids, logits = Operand((tokens,), "i64", vocabulary), Operand((tokens, vocabulary))
    loss, row = Operand((), "f32"), Operand((tokens,), "f32")
    body = f"""
        %logits = spmd.einsum "td,vd->tv" %a0, %a1 : ({x}, {table}) -> {logits}
        %r0, %lse = spmd.cross_entropy "mean" %logits, %a2 : ({logits}, {ids}) -> ({loss}, {row})
        %r1, %r2 = spmd.gradient %r0 wrt %a0, %a1 : ({loss}, {x}, {table}) -> ({x}, {table})"""
    inputs = [x, table, ids]
    name = f"head_and_loss {tokens}x{width}x{vocabulary}"
    return Workload(name, "head_and_loss", inputs, _function(inputs, [loss, x, table], body), 0)


def _decode(layers: int, size: int, vocabulary: int, cached: int) -> Workload:
    """A Llama with 8 key heads of `size` elements, in groups of 4, and a cache that is an input."""
    width, inner = 32 * size, 128 * size
    x, hidden, logits = Operand((1, width)), Operand((1, inner)), Operand((1, vocabulary))
    heads, lse, cache = (
        Operand((1, 8, 4, size)),
        Operand((1, 8, 4), "f32"),
        Operand((8, cached, size)),
    )
    kv, rope, gain = Operand((1, 8 * size)), Operand((size,)), Operand((width,))
    token = Operand((1,), "i64", vocabulary)

    def matrix(rows: int, columns: int) -> Operand:
        return Operand((rows, columns), scale=columns**-0.5)

    table, square, narrow = matrix(vocabulary, width), matrix(width, width), matrix(8 * size, width)
    up, down = matrix(inner, width), matrix(width, inner)
    layer = [gain, square, narrow, narrow, cache, cache, square, gain, up, up, down]
    inputs = [token, table, rope, rope, gain, *layer * layers]
    lines: list[str] = []

    def op(text: str, operands: list[Operand], result: Operand) -> str:
        lines.append(
            f"%v{len(lines)} = spmd.{text} : ({', '.join(map(str, operands))}) -> {result}"
        )
        return f"%v{len(lines) - 1}"

    def linear(value: str, weight: int, given: Operand, result: Operand) -> str:
        return op(f'einsum "td,nd->tn" {value}, %a{weight}', [given, inputs[weight]], result)

    def norm(value: str, weight: int) -> str:
        return op(f"layer_norm {value}, %a{weight} epsilon 1.0e-5 {{rms}}", [x, gain], x)

    def rotate(value: str, given: Operand, shape: Operand) -> str:
        value = op(f"reshape {value}", [given], shape)
        turned = op(f"reverse {value} dims [{len(shape.shape) - 1}]", [shape], shape)
        terms = [op(f"mul {v}, %a{i}", [shape, rope], shape) for v, i in ((value, 2), (turned, 3))]
        return op(f"add {', '.join(terms)}", [shape, shape], shape)

    value = op("embedding %a1, %a0", [table, token], x)
    new, results = Operand((8, size)), [logits]
    for first in range(5, len(inputs), len(layer)):
        normal = norm(value, first)
        q = rotate(linear(normal, first + 1, x, x), x, heads)
        k = rotate(linear(normal, first + 2, x, kv), kv, new)
        v = linear(normal, first + 3, x, kv)
        for entry, shape in ((k, new), (v, kv)):
            lines.append(f"%r{len(results)} = spmd.reshape {entry} : ({shape}) -> {new}")
            results.append(new)
        lines.append(
            f'%o{first}:2 = spmd.attention "skgd,ktd,kte->skge" {q}, %a{first + 4}, %a{first + 5}'
            f" scale {size**-0.5} : ({heads}, {cache}, {cache}) -> ({heads}, {lse})"
        )
        mixed = op(f"reshape %o{first}#0", [heads], x)
        value = op(f"add {value}, {linear(mixed, first + 6, x, x)}", [x, x], x)
        normal = norm(value, first + 7)
        gate, lifted = (linear(normal, first + i, x, hidden) for i in (8, 9))
        for factor in (op(f"sigmoid {gate}", [hidden], hidden), lifted):
            gate = op(f"mul {gate}, {factor}", [hidden, hidden], hidden)
        value = op(f"add {value}, {linear(gate, first + 10, hidden, x)}", [x, x], x)
    normal = norm(value, 4)
    lines.append(f'%r0 = spmd.einsum "td,vd->tv" {normal}, %a1 : ({x}, {table}) -> {logits}')
    model = _function(inputs, results, "\n".join(lines))
    return Workload("decode", "decode", inputs, model, sum(operand.bytes for operand in inputs))


def workloads(tiny: bool) -> list[Workload]:
    if tiny:
        return [
            *_rows(4, 33),
            _embedding(8, 16, 33),
            _head_and_loss(8, 16, 33),
            _decode(2, 4, 33, 5),
        ]
    lengths = (8192, 50257, 65536, 131072)
    return [
        *(workload for length in lengths for workload in _rows(2**30 // length, length)),
        _embedding(2**17, 4096, 128256),
        _head_and_loss(8192, 4096, 128256),
        _decode(16, 64, 128256, 1024),
    ]
