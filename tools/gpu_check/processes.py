"""Runs the bundle's programs, under a deadline."""

import importlib.util
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


@dataclass
class Outcome:
    failure: str  # empty if all went well
    output: str


def _library_path(folder: Path) -> str:
    """The bundle's libraries, then cuBLASLt and NCCL from NVIDIA's pip packages."""
    folders = [folder / "lib"]
    nvidia = importlib.util.find_spec("nvidia")
    for root in (nvidia and nvidia.submodule_search_locations) or []:
        folders += Path(root).glob("*/lib")
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))


def run_together(
    folder: Path, command: Command, variables: Sequence[Mapping[str, str]], deadline: float
) -> Outcome:
    """Runs `command` in `folder` for each set of variables, all at once."""
    if time.monotonic() >= deadline:
        return Outcome("not run: out of time", "")
    environment = {**os.environ, "LD_LIBRARY_PATH": _library_path(folder)}
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            for own in variables:
                processes.append(
                    subprocess.Popen(
                        command,
                        cwd=folder,
                        env={**environment, **own},
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )
                )
            codes = [process.wait(deadline - time.monotonic()) for process in processes]
            failure = f"exit status {next(filter(None, codes))}" if any(codes) else ""
        except subprocess.TimeoutExpired:
            failure = "timed out"
        except OSError as error:
            failure = str(error)
        finally:
            for process in processes:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        log.seek(0)
        return Outcome(failure, log.read())
