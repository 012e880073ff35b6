"""Compares a build with a folder that export.py wrote. Exits 0 where every target is met.

usage: python -m bench.corpus.score values|plans BIN_FOLDER CORPUS_FOLDER [NAME ...]

values  compile and run each program that has data; compare with the one-device results
plans   compare each plan with XLA's: bytes sent, collectives, arithmetic and memory
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from safetensors.numpy import load_file

TOLERANCE = 2e-4  # on norm(got - want) / norm(want), for f32
SLACK = 8192  # bytes added to both sides: a message this small costs only its latency
SCRATCH = 131072  # bytes of arena allowed beyond XLA's, whose kernels keep their scratch elsewhere
TARGET_RATIO = 2
FAULTS = (ValueError, OSError, subprocess.TimeoutExpired)


def call(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    if done.returncode:
        raise ValueError(f"{Path(command[0]).name} exit {done.returncode}: {done.stderr[:200]}")
    return done.stdout


def compare(got: dict[str, np.ndarray], want: dict[str, np.ndarray]) -> None:
    for name, wanted in want.items():
        if name not in got or got[name].shape != wanted.shape:
            raise ValueError(f"{name} is missing or has the wrong shape")
        error = np.linalg.norm(got[name].astype(np.float64) - wanted)
        bound = TOLERANCE * np.linalg.norm(wanted) if wanted.dtype.kind == "f" else 0
        if not error <= bound:  # written so that NaN fails
            raise ValueError(f"{name} is off by {error:.3g}, over {bound:.3g}")


def check_values(tools: Path, case: Path) -> dict[str, float]:
    """Returns what the runtime counted."""
    with tempfile.TemporaryDirectory() as scratch:
        library, outputs = Path(scratch, "model.so"), Path(scratch, "out.safetensors")
        stats = Path(scratch, "stats.json")
        files = ("--inputs", case / "inputs.safetensors", "--outputs", outputs, "--stats", stats)
        call(tools / "shardc", "compile", case / "model.mlir", "-o", library)
        call(tools / "shardc-run", library, *files)
        compare(load_file(outputs), load_file(case / "expected.safetensors"))
        return json.loads(stats.read_text())


def cases(corpus: Path, marker: str, names: Sequence[str]) -> list[Path]:
    found = sorted(path.parent for path in corpus.glob(f"*/{marker}"))
    return [case for case in found if not names or case.name in names]


def values(tools: Path, corpus: Path, names: Sequence[str] = ()) -> bool:
    chosen, passed = cases(corpus, "expected.safetensors", names), 0
    for case in chosen:
        try:
            check_values(tools, case)
            passed += 1
        except FAULTS as fault:
            print(f"{case.name}: {fault}", flush=True)
    print(f"{passed} of {len(chosen)} programs match JAX")
    return 0 < passed == len(chosen)


def read_plan(tools: Path, case: Path) -> dict[str, Any]:
    """What `explain` says, once a run has counted the same."""
    ours = json.loads(call(tools / "shardc", "explain", case / "model.mlir", "--json"))
    ours["collectives"] = len(ours["collectives"])
    if (case / "inputs.safetensors").exists():
        counted = check_values(tools, case)
        for key in ("bytes_sent", "collectives"):
            if counted[key] != ours[key]:
                raise ValueError(f"{key}: explain says {ours[key]}, the run counted {counted[key]}")
    return ours


def excesses(ours: dict[str, Any], xla: dict[str, Any]) -> list[str]:
    """The limits that our plan exceeds: it may not save bytes at the cost of anything else."""
    limits = {
        "bytes_sent": xla["bytes_sent"] + SLACK,
        "collectives": xla["collectives"] + 1,
        "temporary_bytes": xla["temporary_bytes"] + SCRATCH,
    }
    if xla["flops"] is not None:
        limits["flops"] = xla["flops"] * 1.1
    return [f"{key} {ours[key]} > {top:.0f}" for key, top in limits.items() if ours[key] > top]


def plans(
    tools: Path,
    corpus: Path,
    names: Sequence[str] = (),
    target: float = TARGET_RATIO,
    pipeline: str = "xla.json",
) -> bool:
    """`pipeline` names the file of XLA's figures. Those that it lacks are the CPU pipeline's."""
    chosen, held = cases(corpus, pipeline, names), 0
    ratios: list[list[float]] = []
    print(
        f"{'MB sent per rank':22}{'shardc':>10}{'XLA':>11}{'':9}{'with hints':>11}{'':9}  launches"
    )
    for case in chosen:
        xla = json.loads((case / "xla.json").read_text())
        xla |= json.loads((case / pipeline).read_text())
        try:
            ours = read_plan(tools, case)
        except FAULTS as fault:
            print(f"{case.name:22}{fault}", flush=True)
            continue
        theirs = [xla["bytes_sent"], xla.get("hinted_bytes_sent", xla["bytes_sent"])]
        ratios.append([(sent + SLACK) / (ours["bytes_sent"] + SLACK) for sent in theirs])
        columns = (f"{s / 1e6:11.2f}{r:8.2f}x" for s, r in zip(theirs, ratios[-1], strict=True))
        over = excesses(ours, xla)
        held += not over
        print(
            f"{case.name:22}{ours['bytes_sent'] / 1e6:10.2f}{''.join(columns)}",
            f"{ours['collectives']:4} vs {xla['collectives']:<4}",
            ", ".join(over),
            flush=True,
        )
    if not ratios:
        return False
    plain, hinted = map(geometric_mean, zip(*ratios, strict=True))
    print(f"{held} of {len(chosen)} plans are no worse than XLA's in any respect")
    print(
        f"XLA sends {plain:.2f}x as much (geometric mean, target {target});",
        f"with hints {hinted:.2f}x",
    )
    return held == len(chosen) and plain >= target


def main(mode: str, tools: str, corpus: str, *names: str) -> bool:
    check = values if mode == "values" else plans
    return check(Path(tools), Path(corpus), names)


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in ("values", "plans"):
        sys.exit(__doc__)
    sys.exit(not main(*sys.argv[1:]))
