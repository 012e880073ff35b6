"""Compiles each program for H100s with `jax.jit` and with `shardc.jit`, and compares XLA's counts.

usage: python -m bench.corpus.jit_on_h100s FOLDER [NAME ...]

It needs no GPU, keeps the counts in FOLDER, and exits 0 if all checks hold.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import jax
import shardc

from . import export, xla_gpu
from .programs import LARGE, PROGRAMS
from .score import SCRATCH, SLACK, TARGET_RATIO

MOST_MEMORY, MOST_ARITHMETIC = 1.25, 1.03  # in times of jax.jit's
# On the programs of programs.py. The goal is TARGET_RATIO; below this, the plans have got worse.
LEAST_RATIO = 1.8


def excesses(ours: dict[str, int], theirs: dict[str, int]) -> list[str]:
    """The limits that shardc.jit exceeds. Only a saving in launches excuses more bytes."""
    limits = {
        "temporary_bytes": MOST_MEMORY * theirs["temporary_bytes"] + SCRATCH,
        "flops": MOST_ARITHMETIC * theirs["flops"],
    }
    if ours["collectives"] >= theirs["collectives"]:
        limits["bytes_sent"] = theirs["bytes_sent"] + SLACK
    return [f"{key} {ours[key]} > {top:.0f}" for key, top in limits.items() if ours[key] > top]


def row(ours: dict[str, int], theirs: dict[str, int], ratio: float) -> str:
    shares = (ours[key] / max(theirs[key], 1) for key in ("temporary_bytes", "flops"))
    return (
        f"{ours['bytes_sent'] / 1e6:11.2f}{theirs['bytes_sent'] / 1e6:11.2f}{ratio:7.2f}x"
        f"{ours['collectives']:6} vs {theirs['collectives']:<5}"
        + "".join(f"{share:7.2f}x" for share in shares)
    )


def compare(cache: Path, names: Sequence[str]) -> bool:
    ratios, held = {}, 0
    print(f"{'MB sent per rank':22} shardc.jit    jax.jit{'':11}launches     memory   flops")
    for name in names:
        ours, theirs = (
            xla_gpu.measure(xla_gpu.lower(export.EVERYTHING[name], jit=jit), cache)
            for jit in (shardc.jit, jax.jit)
        )
        ratios[name] = (theirs["bytes_sent"] + SLACK) / (ours["bytes_sent"] + SLACK)
        over = excesses(ours, theirs)
        held += not over
        print(f"{name:22}{row(ours, theirs, ratios[name])}", ", ".join(over), flush=True)
    print(f"{held} of {len(names)} programs are within the limits")
    print(f"jax.jit sends {geometric_mean(ratios.values()):.2f}x as much (geometric mean)")
    if not ratios.keys() >= (PROGRAMS | LARGE).keys():
        return held == len(names)
    mean = geometric_mean(ratios[name] for name in PROGRAMS | LARGE)
    verdict = "met" if mean >= TARGET_RATIO else "missed"
    print(f"On those of programs.py {mean:.2f}x: the goal of {TARGET_RATIO}x is {verdict}")
    return held == len(names) and mean >= LEAST_RATIO


def main(root: str, *names: str) -> bool:
    jax.config.update("jax_platforms", "cpu")
    return compare(Path(root, xla_gpu.CACHE), names or list(export.COMPARED))


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
