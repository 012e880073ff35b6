"""Times shardc beside JAX and PyTorch on the same two cores, and scores its plans."""

import argparse
import os
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path

import shardc
from shardc import toolchain

from . import chart, tables
from .jobs import CORES, Failure
from .measure import Bench
from .rows import ROWS

CORPUS = "corpus"


def parse_options() -> argparse.Namespace:
    names = [*(row.name for row in ROWS), CORPUS]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], metavar="ROW", help=f"or patterns of: {' '.join(names)}")
    add("--peers", default="*", metavar="PATTERN", help="run only these, such as 'JAX*'")
    add("--seconds", type=float, default=1.5, help="to time each contender for (%(default)s)")
    add("--tiny", action="store_true", help="use sizes that only show that everything runs")
    add("--chart", type=Path, metavar="FILE", help="draw the speed-ups as SVG")
    add("--folder", type=Path, default=Path("build/bench"), help="for models (%(default)s)")
    options = parser.parse_args()
    for pattern in options.rows:
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"no row matches {pattern!r}: choose from {', '.join(names)}")
    options.rows = [name for name in names if any(fnmatchcase(name, p) for p in options.rows)]
    return options


def main() -> bool:
    """Whether all values agree and the corpus's scores hold. A missed speed is only printed."""
    options, succeeded = parse_options(), True
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    folder, start = options.folder.absolute(), time.monotonic()
    if rows := [row for row in ROWS if row.name in options.rows]:
        bench, results = Bench(folder, options.seconds, options.tiny, options.peers), []
        print(tables.machine(bench.limits), flush=True)
        for row in rows:
            try:
                results.append(bench.run(row))
                print(tables.contenders(results[-1]), flush=True)
            except Failure as failure:
                print(f"\n{row.name} FAILED: {failure}", flush=True)
                succeeded = False
        print(tables.summary(results), flush=True)
        if options.chart:
            chart.write(options.chart, results)
    if CORPUS in options.rows:
        from .corpus import report

        succeeded &= report.run(toolchain.prefix() / "bin", folder / CORPUS)
    print(f"\nThat took {time.monotonic() - start:.0f} s.")
    return succeeded


if __name__ == "__main__":
    try:
        sys.exit(not main())
    except (Failure, shardc.Error, OSError) as error:
        sys.exit(f"error: {error}")
