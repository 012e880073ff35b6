"""What XLA makes of a program: collectives, bytes sent, memory, arithmetic and compile time."""

import math
import re
import time
from collections.abc import Callable
from typing import Any

import jax

# Bytes that a rank sends in a group of n, per byte of the collective's result.
SENT = {
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "all-gather": lambda n: (n - 1) / n,
    "reduce-scatter": lambda n: n - 1,
    "all-to-all": lambda n: (n - 1) / n,
    "collective-permute": lambda n: 1,
}
INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%[\w.\-]+) = (.*?) ([\w\-]+)\((.*)$", re.MULTILINE)
COMPUTATION = re.compile(r"^(?:ENTRY )?(%[\w.\-]+) .*\{\n((?: .*\n)*)\}", re.MULTILINE)
LOOP = re.compile(r'body=(%[\w.\-]+).*?"known_trip_count":\{"n":"(\d+)"')


def size(shapes: str) -> int:
    return sum(
        (int(bits or 8) // 8) * math.prod(map(int, filter(None, dims.split(","))))
        for bits, dims in re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shapes)
    )


def group_size(rest: str) -> int:
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", rest):
        return listed[1].count(",") + 1
    if iota := re.search(r"replica_groups=\[\d+,(\d+)\]", rest):
        return int(iota[1])
    if mesh := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", rest):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", mesh[1]))
        axes = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", mesh[2])
        return math.prod(int(part or sizes[name]) for name, part in axes)
    assert "source_target_pairs" in rest, rest
    return 2


def collectives(hlo: str) -> list[tuple[str, float]]:
    """Each collective's kind and bytes sent per rank.

    An all-reduce that is only sliced counts as the reduce-scatter that XLA makes of it on a GPU.
    """
    instructions = INSTRUCTION.findall(hlo)
    users: dict[str, list[tuple[str, int]]] = {}
    for _, shape, kind, rest in instructions:
        for operand in re.findall(r"%[\w.\-]+", rest):
            users.setdefault(operand, []).append((kind, size(shape)))
    found = []
    for name, shape, kind, rest in instructions:
        if kind not in SENT:
            continue
        n, whole = group_size(rest), size(shape)
        sent = SENT[kind](n) * whole
        uses = users.get(name, [])
        if kind == "all-reduce" and len(uses) == 1 and uses[0][0] == "dynamic-slice":
            kind, sent = "reduce-scatter", max(sent / 2, sent - (whole - uses[0][1]))
        found.append((kind, sent))
    return found


def gpu_collectives(hlo: str) -> list[tuple[str, float]]:
    """The same for the GPU pipeline, which splits a collective into a start and an end.

    A start's result repeats its operands, so the bytes are taken from those.
    """
    shapes, found = {}, []
    for name, shape, kind, rest in INSTRUCTION.findall(hlo):
        shapes[name] = shape
        if (kind := kind.removesuffix("-start")) in SENT:
            n = group_size(rest)
            given = sum(size(shapes[x]) for x in re.findall(r"%[\w.\-]+", rest.partition(")")[0]))
            growth = {"all-gather": n, "reduce-scatter": 1 / n}.get(kind, 1)
            found.append((kind, SENT[kind](n) * growth * given))
    return found


def bytes_sent(lowered: Any) -> int:
    """Per rank. A collective in a loop counts once per trip."""
    unfused = lowered.compile({"xla_disable_hlo_passes": "fusion,cpu-all-reduce-combiner"})
    return round(sum(trips * sent for trips, (_, sent) in executed(unfused.as_text())))


def dimensions(shape: str) -> list[int]:
    """Those of the first array in a shape."""
    return [int(dim) for dim in shape.partition("[")[2].partition("]")[0].split(",") if dim]


def products(hlo: str) -> list[int]:
    """The floating-point operations of each matmul and convolution, be it a call of a library."""
    shapes, found = {}, []
    for name, shape, kind, rest in INSTRUCTION.findall(hlo):
        shapes[name] = dimensions(shape)
        if kind not in ("dot", "convolution", "custom-call"):
            continue
        tensors = [shapes[x] for x in re.findall(r"%[\w.\-]+", rest.partition(")")[0])[:2]]
        tensors.append(shapes[name])
        if labels := re.search(r"dim_labels=\w+_(\w+)->", rest):
            # The labels of cuDNN's gradients are those of the forward convolution.
            filters, output = (2, 1) if "BackwardFilter" in rest else (1, 2)
            output = 0 if "BackwardInput" in rest else output
            terms = math.prod(tensors[filters]) // tensors[filters][labels[1].index("o")]
            found.append(2 * math.prod(tensors[output]) * terms)
        elif summed := re.search(r'lhs_contracting_dim\w+"?[=:][{\[](.*?)[}\]]', rest):
            terms = math.prod(tensors[0][int(dim)] for dim in re.findall(r"\d+", summed[1]))
            found.append(2 * math.prod(tensors[2]) * terms)
    return found


def executed(hlo: str, find: Callable[[str], list[Any]] = collectives) -> list[tuple[int, Any]]:
    """All that `find` finds, each after the number of times that it runs."""
    trips: dict[str, int] = {}
    found = []
    # Callers are printed after what they call.
    for name, body in reversed(COMPUTATION.findall(hlo)):
        own = trips.get(name, 1)
        trips |= dict.fromkeys(re.findall(r"(?:to_apply|calls)=(%[\w.\-]+)", body), own)
        trips |= {callee: own * int(count) for callee, count in LOOP.findall(body)}
        found += [(own, item) for item in find(body)]
    return found


def facts(lowered: Any) -> dict[str, Any]:
    start = time.perf_counter()
    compiled = lowered.compile()
    seconds = time.perf_counter() - start
    hlo, has_loop = compiled.as_text(), "stablehlo.while" in lowered.as_text()
    return {
        "jax": jax.__version__,
        "collectives": sum(trips for trips, _ in executed(hlo)),
        "bytes_sent": bytes_sent(lowered),
        "temporary_bytes": compiled.memory_analysis().temp_size_in_bytes,
        # The cost analysis counts a loop's body once, which leaves nothing to compare with.
        "flops": None if has_loop else round(compiled.cost_analysis().get("flops", 0)),
        "compile_seconds": round(seconds, 3),
    }
