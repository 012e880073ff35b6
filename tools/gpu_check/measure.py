"""Times workloads beside PyTorch, on the same tensors, and prints a row for each.

Everything is timed by the host, from the call to the end of the device's work.
"""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
from shardc.runtime import binding
from torch import Tensor

from . import peers
from .bundle import Contents, workload_library
from .report import Row
from .workloads import Operand, Workload, workloads

TOLERANCE = 5e-2


@contextmanager
def _model(
    folder: Path, name: str, inputs: list[Tensor], outputs: list[Tensor]
) -> Iterator[tuple[Callable[[], object], int]]:
    """A call of the compiled workload on these tensors, and the bytes of its arena."""
    runtime = binding.open_runtime(folder / "lib" / "libshardc-runtime.so")
    library, session = ctypes.c_void_p(), ctypes.c_void_p()
    runtime.shardc_library_open(bytes(workload_library(folder, name)), library)
    try:
        runtime.shardc_session_create(library, None, session)
        pointers = [
            (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
            for tensors in (inputs, outputs)
        ]
        call = partial(runtime.shardc_session_call_shards, session, None, None, *pointers)
        yield call, runtime.shardc_library_info(library).contents.functions[0].arena_bytes
    finally:
        runtime.shardc_session_destroy(session)
        runtime.shardc_library_destroy(library)


def _random(operand: Operand) -> Tensor:
    if operand.type == "i64":
        return torch.randint(int(operand.scale), operand.shape)
    dtype = torch.float32 if operand.type == "f32" else torch.bfloat16
    return torch.randn(operand.shape, dtype=dtype).mul_(operand.scale)


def _seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[5:])


def _measure(folder: Path, workload: Workload, copy_rate: float, backend: str) -> Row:
    inputs, peer = list(map(_random, workload.inputs)), getattr(peers, workload.peer)
    wanted = peer(*inputs)
    outputs = [torch.full(tensor.shape, torch.nan, dtype=tensor.dtype) for tensor in wanted]
    with _model(folder, workload.name, inputs, outputs) as (call, arena_bytes):
        seconds = _seconds(call)
    errors = [
        (got.float() - want.float()).norm() / want.float().norm()
        for got, want in zip(outputs, wanted, strict=True)
    ]
    error = float(torch.stack(errors).max())
    if workload.bytes:
        limit = f"{workload.bytes / seconds / copy_rate:.0%} of the copy rate"
    else:
        bare = _seconds(partial(peers.bare_matmuls, *inputs))
        limit = f"{seconds / bare:.2f}x its bare matmuls, arena {arena_bytes / 1e9:.2f} GB"
    torch.compiler.reset()
    compiled = torch.compile(peer, dynamic=False, backend=backend)
    eager, fused = (_seconds(partial(each, *inputs)) / seconds for each in (peer, compiled))
    detail = f"{seconds * 1e3:.3f} ms, {limit}, {eager:.2f}x eager, {fused:.2f}x torch.compile"
    return Row(workload.name, error <= TOLERANCE, f"{detail}, error {error:.0e}")


def main(folder: Path, names: list[str]) -> None:
    rehearsal = Contents.read(folder).rehearsal
    torch.set_default_device("cpu" if rehearsal else "cuda")
    source, target = torch.zeros(2, 2**10 if rehearsal else 2**29)
    copy_rate = 2 * source.nbytes / _seconds(partial(target.copy_, source))
    for workload in workloads(rehearsal):
        if workload.name in names:
            row = _measure(folder, workload, copy_rate, "eager" if rehearsal else "inductor")
            print(f"\nrow: {json.dumps(asdict(row))}", flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
