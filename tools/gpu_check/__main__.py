"""The command line behind ./dev gpu-check."""

import argparse
import re
import sys
import time
from pathlib import Path

from . import bundle, timing
from .report import Report


def run(folder: Path, only: re.Pattern[str], log_path: Path) -> bool:
    # A bundle can be made without NumPy.
    from . import wrappers
    from .checks import Checks, list_gpus

    start = time.monotonic()
    contents = bundle.Contents.read(folder)
    with log_path.open("w") as log:
        report = Report(log)
        checks = Checks(folder, contents, only, report)
        # Each part's deadline counts from the start, so it gets the time that the earlier
        # ones have left. Several ranks come last, because they may hang where they share a card.
        parts = [
            ("Wrappers", 130, lambda end: wrappers.run_all(folder, contents, only, report, end)),
            ("One rank", 200, checks.run_on_one_rank),
            ("Sanitizers", 270, checks.run_sanitizers),
            ("Benchmarks", 460, lambda end: timing.run_all(folder, contents, only, report, end)),
            ("Several ranks", 540, checks.run_on_several_ranks),
        ]
        report.say("\n".join(list_gpus()) or "nvidia-smi lists no GPU")
        try:
            for title, seconds, run_part in parts:
                report.say(f"\n== {title}, after {time.monotonic() - start:.0f} s")
                run_part(start + seconds)
        finally:
            passed = report.summarize()
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-check")
    parser.add_argument("action", nargs="?", choices=["bundle", "run"], default="run")
    parser.add_argument("--folder", type=Path, default=Path("build/gpu-check"), help="the bundle")
    parser.add_argument("--only", type=re.compile, default="", help="names to keep, as a regex")
    parser.add_argument("--log", type=Path, help="by default log.txt in the bundle")
    parser.add_argument("--build", type=Path, default=Path("build"), help="where the tools are")
    parser.add_argument(
        "--rehearse", action="store_true", help="bundle tiny benchmarks that run on the CPU"
    )
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if arguments.action == "bundle":
        bundle.prepare(folder, arguments.build.resolve(), arguments.only, arguments.rehearse)
    elif not run(folder, arguments.only, arguments.log or folder / "log.txt"):
        sys.exit(1)


main()
