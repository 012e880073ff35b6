"""Runs a function of `workloads` in fresh processes, with threads and memory of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CORES = 2
DEADLINE_SECONDS = 600
POLL_SECONDS = 0.2


class Failure(Exception):
    """A job that failed, or values that disagree."""


@dataclass(frozen=True)
class Host:
    """Where a process runs: by default, here."""

    launcher: list[str] = field(default_factory=list)  # goes before the command
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    function: str  # "module.function", which takes a folder and the options
    options: dict[str, Any] = field(default_factory=dict)
    processes: int = 1

    def run(
        self, folder: Path, seconds: float = 0, hosts: Sequence[Host] = ()
    ) -> list[dict[str, Any]]:
        """Each process's report. A function that returns a `Step` has it timed for `seconds`."""
        with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
            scratch, workers = Path(name), []
            log = stack.enter_context((scratch / "log").open("w"))
            for rank, host in enumerate(hosts or [Host()] * self.processes):
                request = {"function": self.function, "options": self.options, "seconds": seconds}
                request |= {"folder": str(folder), "report": str(scratch / str(rank))}
                command = [
                    *host.launcher,
                    sys.executable,
                    "-m",
                    "bench.worker",
                    json.dumps(request),
                ]
                environment = (
                    os.environ | self._environment(rank, folder, scratch) | host.environment
                )
                worker = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
                workers.append(stack.enter_context(worker))
                stack.callback(worker.kill)
            if not _succeed(workers):
                output = (scratch / "log").read_text(errors="replace").splitlines()[-20:]
                raise Failure("\n".join([f"{self.function} failed or ran out of time", *output]))
            return [json.loads((scratch / str(r)).read_text()) for r in range(self.processes)]

    def _environment(self, rank: int, folder: Path, scratch: Path) -> dict[str, str]:
        return {
            "RANK": str(rank),
            "WORLD_SIZE": str(self.processes),
            "RENDEZVOUS": (scratch / "rendezvous").as_uri(),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": str(CORES // self.processes),
            "JAX_PLATFORMS": "cpu",
            "TORCHINDUCTOR_CACHE_DIR": str(folder.parent / "inductor"),
        }


def _succeed(workers: list[subprocess.Popen[bytes]]) -> bool:
    """Gives up once one fails, since the other would wait for it."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while time.monotonic() < deadline:
        statuses = [worker.poll() for worker in workers]
        if any(statuses) or None not in statuses:
            return not any(statuses)
        time.sleep(POLL_SECONDS)
    return False
