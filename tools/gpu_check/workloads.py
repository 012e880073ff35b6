"""The benchmarks, as shardc programs in bf16. peers.py has the same work in PyTorch."""

import math
from dataclasses import dataclass


@dataclass
class Operand:
    shape: tuple[int, ...]
    type: str = "bf16"
    scale: float = 1  # of random floats; indices lie below it
    zipf: bool = False  # index n has about 1/n of the first one's frequency, as words do in text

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
    # Its time is compared with one of these, or without either, with its matmuls alone.
    bytes: int = 0  # that must move
    flops: int = 0
    graphed: bool = False  # launches take much of its time, so PyTorch gets a CUDA graph too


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


def _embedding_backward(tokens: int, width: int, vocabulary: int, zipf: bool) -> Workload:
    """The table is an input only to give its shape."""
    table, rows = Operand((vocabulary, width)), Operand((tokens, width))
    ids = Operand((tokens,), "i64", vocabulary, zipf)
    body = f"%r0 = spmd.embedding_backward %a0, %a1 : ({rows}, {ids}) -> {table}"
    workload = _streaming("embedding_backward", [rows, ids, table], [table], body)
    workload.name += " zipf" if zipf else " uniform"
    workload.bytes -= table.bytes
    return workload


def _norms(count: int, width: int) -> list[Workload]:
    x, row = Operand((count, width)), Operand((width,))
    rms = f"%r0 = spmd.layer_norm %a0, %a1 epsilon 1.0e-5 {{rms}} : ({x}, {row}) -> {x}"
    layer = f"%r0 = spmd.layer_norm %a0, %a1, %a2 epsilon 1.0e-5 : ({x}, {row}, {row}) -> {x}"
    return [
        _streaming("rms_norm", [x, row], [x], rms),
        _streaming("layer_norm", [x, row, row], [x], layer),
    ]


def _generated(count: int, width: int) -> list[Workload]:
    """Work for which the compiler writes the kernel."""
    x, turned = Operand((count, width)), Operand((width, count))
    swiglu = f"""
        %sigmoid = spmd.sigmoid %a0 : ({x}) -> {x}
        %silu = spmd.mul %a0, %sigmoid : ({x}, {x}) -> {x}
        %r0 = spmd.mul %silu, %a1 : ({x}, {x}) -> {x}"""
    transpose = f"%r0 = spmd.transpose %a0 dims [1, 0] : ({x}) -> {turned}"
    return [
        _streaming("swiglu", [x, x], [x], swiglu),
        _streaming("transpose", [x], [turned], transpose),
    ]


def _attention(batch: int, length: int, key_heads: int, size: int) -> list[Workload]:
    """Causal prefill, with 4 query heads for each key head; then the same with its gradients."""
    q, k = Operand((batch, length, key_heads, 4, size)), Operand((batch, length, key_heads, size))
    lse = Operand(q.shape[:-1], "f32")
    equation, options = '"bskgd,btkd,btke->bskge"', f'scale {size**-0.5} causal "st"'
    forward = f"""
        %r0, %lse = spmd.attention {equation} %a0, %a1, %a2 {options}
            : ({q}, {k}, {k}) -> ({q}, {lse})"""
    backward = f"""
        %r1, %r2, %r3 = spmd.attention_backward {equation} %a0, %a1, %a2, %r0, %lse, %a3 {options}
            : ({q}, {k}, {k}, {q}, {lse}, {q}) -> ({q}, {k}, {k})"""
    # A product covers half of the scores. The forward pass has two, and the backward pass five.
    product = math.prod(q.shape) * length

    def workload(
        peer: str, inputs: list[Operand], results: list[Operand], body: str, products: int
    ) -> Workload:
        name = f"{peer} {batch}x{length}x{4 * key_heads}x{size}"
        return Workload(
            name, peer, inputs, _function(inputs, results, body), flops=products * product
        )

    return [
        workload("attention", [q, k, k], [q], forward, 2),
        workload("attention_and_backward", [q, k, k, q], [q, q, k, k], forward + backward, 7),
    ]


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
    return Workload(name, "head_and_loss", inputs, _function(inputs, [loss, x, table], body))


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

    def matrix(rows: int, columns: int, factor: float = 1) -> Operand:
        return Operand((rows, columns), scale=factor * columns**-0.5)

    table, square, narrow = matrix(vocabulary, width), matrix(width, width), matrix(8 * size, width)
    # A layer adds less than the embedding holds. Otherwise 16 random layers amplify bf16's rounding
    # to 4%, which is too near the tolerance.
    damping = table.scale / 2
    up, out, down = (
        matrix(inner, width),
        matrix(width, width, damping),
        matrix(width, inner, damping),
    )
    layer = [gain, square, narrow, narrow, cache, cache, out, gain, up, up, down]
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
    moved = sum(operand.bytes for operand in inputs)
    return Workload("decode", "decode", inputs, model, moved, graphed=True)


def workloads(tiny: bool) -> list[Workload]:
    """One of each kind comes first, in case the time runs out."""
    if tiny:
        return [
            *_attention(2, 7, 2, 8),
            *_rows(4, 33),
            *_norms(4, 33),
            *_generated(4, 33),
            _embedding(8, 16, 33),
            _embedding_backward(8, 16, 33, zipf=True),
            _head_and_loss(8, 16, 33),
            _decode(2, 4, 33, 5),
        ]
    return [
        *_attention(2, 4096, 8, 128),
        *_rows(2**30 // 131072, 131072),
        *_norms(2**17, 4096),
        *_generated(2**15, 14336),
        _embedding(2**17, 4096, 128256),
        _embedding_backward(2**15, 4096, 128256, zipf=True),
        _head_and_loss(8192, 4096, 128256),
        _decode(16, 64, 128256, 1024),
        *_attention(2, 4096, 8, 64),
        _embedding_backward(2**15, 4096, 128256, zipf=False),
        *(each for length in (8192, 50257, 65536) for each in _rows(2**30 // length, length)),
    ]
