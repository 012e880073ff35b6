"""The engine that runs `--spmd-export-fx`'s output with PyTorch, on gloo."""

import json
import traceback

import numpy as np
import torch
from shardc.pytorch.engine.ports import DTYPES
from shardc.pytorch.engine.reader import Reader
from threaded_world import meshes

from .harness import ToolFailed
from .program import NUMPY_TYPES
from .shares import Port

PASS = "--spmd-export-fx"


def to_torch(array, dtype):
    data = torch.from_numpy(np.frombuffer(array.tobytes(), np.uint8).copy())
    return (
        data.view(dtype).reshape(array.shape)
        if array.size
        else torch.empty(array.shape, dtype=dtype)
    )


def to_numpy(tensor, type):
    assert tensor.dtype == DTYPES[type] and tensor.is_contiguous(), (tensor.dtype, tensor.stride())
    data = tensor.flatten().clone().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    return np.frombuffer(data, NUMPY_TYPES[type]).reshape(tensor.shape)


def run_function(function, mesh, program):
    ranks, device_meshes = meshes(*mesh.values())
    arguments, results = (
        [Port(port["extent"], mesh) for port in function[side]] for side in ("arguments", "results")
    )
    shares = [port.split(x.data) for port, x in zip(arguments, program.arguments, strict=True)]
    # The shares keep their padding, which a DTensor's would lack.
    shapes = [port.split(np.zeros(port.shape))[0].shape for port in results]

    def on_each_rank(rank):
        graph = Reader(device_meshes[rank], shapes).module(function["forward"])
        types = [x.type for x in program.arguments]
        inputs = [to_torch(x[rank], DTYPES[type]) for x, type in zip(shares, types, strict=True)]
        outputs = graph(*inputs)
        for x, share, type in zip(inputs, shares, types, strict=True):
            assert to_numpy(x, type).tobytes() == share[rank].tobytes(), "an argument has changed"
        return [to_numpy(x, r.value.type) for x, r in zip(outputs, program.results, strict=True)]

    return zip(results, zip(*ranks.run(on_each_rank), strict=True), strict=True)


def run(text, mesh, programs):
    """For each result of each program, its Port and all ranks' shares."""
    pairs = zip(json.loads(text)["functions"], programs, strict=True)
    try:
        return [x for function, program in pairs for x in run_function(function, mesh, program)]
    except Exception:
        raise ToolFailed("PyTorch fails", traceback.format_exc()[-3000:]) from None
