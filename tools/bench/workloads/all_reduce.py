"""A chain of all-reduces, each of which needs the one before."""

from pathlib import Path
from typing import Any

import numpy as np
import shardc

from ..step import Step
from . import folder as prepared

HEAD = """
spmd.mesh <["tp"=2]>
!rows = tensor<2xFLOATSxf32>
!row = tensor<FLOATSxf32>
func.func @main(%w: !rows {spmd.sharding = #spmd.sharding<[{"tp"}, {}]>}, %x0: !row) -> !row {
"""
LINK = """
  %own{0} = spmd.mul %w, %x{0} sharded <[{{"tp"}}, {{}}]> : (!rows, !row) -> !rows
  %part{0} = spmd.reduce "sum" %own{0} dims [0] sharded <[{{}}], sum{{"tp"}}> : (!rows) -> !row
  %x{1} = spmd.all_reduce %part{0} over ["tp"] sharded <[{{}}]> : (!row) -> !row
"""


def prepare(folder: Path, floats: int, count: int) -> dict[str, float]:
    links = "".join(LINK.format(index, index + 1) for index in range(count))
    text = f"{HEAD.replace('FLOATS', str(floats))}{links}  return %x{count} : !row\n}}\n"
    (folder / "model.mlir").write_text(text)
    shardc.compile(folder / "model.mlir")
    # The ranks' factors add up to nearly 1, so each link shows in the result and none overflows.
    share = np.linspace(0.1, 0.9, floats, dtype=np.float32)
    prepared.save(folder, [np.stack([share, 1.001 - share]), share], count=count)
    return {}


def ours(folder: Path) -> Step:
    model, count = shardc.load(folder / "model.so"), prepared.facts(folder)["count"]
    outputs = list(model(*prepared.inputs(folder)).values())
    assert model.stats()["collectives"] == count
    return Step(model.repeat, outputs, count)


def gloo(folder: Path) -> Step:
    import torch

    from . import pytorch

    factors, start = map(torch.from_numpy, prepared.inputs(folder))
    own, count = factors[pytorch.mesh().get_rank()], prepared.facts(folder)["count"]

    def run() -> list[Any]:
        x = start.clone()
        for _ in range(count):
            torch.distributed.all_reduce(x.mul_(own))
        return [x]

    return pytorch.step(run, count)
