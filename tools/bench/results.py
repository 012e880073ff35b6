"""A row of the benchmark, and what was measured for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .jobs import Job

OURS = "shardc"


@dataclass(frozen=True)
class Workload:
    """`prepare` fills the folder `name`, and reports the `flops` or `bytes` that bound a call."""

    name: str
    prepare: Job
    tiny: dict[str, Any] = field(default_factory=dict)  # the options that --tiny changes


@dataclass(frozen=True)
class Target:
    text: str
    holds: Callable[["Result"], bool | None]  # None if its peer was not run


@dataclass(frozen=True)
class Group:
    title: str
    target: float  # for the geometric mean of its rows' speed-ups


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    workload: Workload
    ours: Job
    peers: dict[str, Job]
    targets: list[Target]
    beside: dict[str, Job] = field(default_factory=dict)  # shown, but not part of a ratio
    tolerance: float = 2e-4  # on the relative norm of a difference
    bytes_scale: float = 1  # our weights' size, as a share of the workload's
    group: Group | None = None  # rows of a group are also summed up as one


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int = 0  # unknown where the contenders share their processes
    sent_bytes: int = 0  # over the network, by all ranks in one step
    cpu_seconds: float = 0  # of a rank in that step


@dataclass(frozen=True)
class Result:
    row: Row
    measured: dict[str, Measurement]
    limit: float | None  # seconds

    @property
    def ours(self) -> Measurement:
        return self.measured[OURS]

    @property
    def best_peer(self) -> str:
        peers = self.measured.keys() & self.row.peers.keys()
        return min(peers, key=lambda name: self.measured[name].seconds)

    def speedup(self, peer: str | None = None) -> float:
        return self.measured[peer or self.best_peer].seconds / self.ours.seconds
