"""The command line behind ./dev gpu-check."""

import argparse
import re
import sys
import time
from pathlib import Path

from . import bundle, timing
from .report import Row, print_table

CHECK_SECONDS, ALL_SECONDS = 200, 520


def run(folder: Path, only: re.Pattern[str]) -> bool:
    from . import checks  # a bundle can be made without NumPy

    start = time.monotonic()
    contents = bundle.Contents.read(folder)
    rows: list[Row] = checks.run_all(folder, contents, only, start + CHECK_SECONDS)
    rows += timing.run_all(folder, contents, only, start + ALL_SECONDS)
    print_table(rows)
    return bool(rows) and all(row.passed for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-check")
    parser.add_argument("action", choices=["bundle", "run"])
    parser.add_argument("--folder", type=Path, default=Path("build/gpu-check"), help="the bundle")
    parser.add_argument("--only", type=re.compile, default="", help="names to keep, as a regex")
    parser.add_argument("--build", type=Path, default=Path("build"), help="where the tools are")
    parser.add_argument(
        "--rehearse", action="store_true", help="bundle tiny benchmarks that run on the CPU"
    )
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if arguments.action == "bundle":
        bundle.prepare(folder, arguments.build.resolve(), arguments.only, arguments.rehearse)
    elif not run(folder, arguments.only):
        sys.exit(1)


main()
