"""`python -m shardc example`: lists, runs and copies the examples of the installation."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from . import toolchain
from .errors import Error


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("example", help="list, run or copy the examples")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--copy", type=Path, metavar="FOLDER", help="copy all to a new folder")
    choice.add_argument("name", nargs="?", help="run this script, or explain this MLIR model")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the example")
    parser.set_defaults(run=_run)


def _command(example: Path) -> list[str | Path]:
    if example.suffix == ".mlir":
        return [toolchain.prefix() / "bin" / "shardc", "explain", example]
    # A script for torchrun gets two processes, unless this is one of torchrun's already.
    if "torchrun" in example.read_text() and "LOCAL_RANK" not in os.environ:
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
        return [sys.executable, *torchrun, example]
    return [sys.executable, example]


def _run(options: argparse.Namespace) -> None:
    folder = toolchain.prefix() / "share" / "shardc" / "examples"
    examples = {x.stem: x for x in sorted(folder.iterdir()) if x.suffix in (".py", ".mlir")}
    if options.copy:
        shutil.copytree(folder, options.copy)
    elif options.name is None:
        for name, example in examples.items():
            summary = example.read_text().partition("\n")[0].strip('"/ ')
            print(f"{name:20}{summary}")
    elif options.name in examples:
        command = [*_command(examples[options.name]), *options.arguments]
        os.execv(command[0], command)
    else:
        raise Error(f"there is no example '{options.name}'; there are: {', '.join(examples)}")
