"""`python -m shardc convert`."""

import argparse
import importlib.util
import sys
from pathlib import Path

from .. import files
from ..errors import Error


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "Turn pretty-form or bytecode StableHLO into the generic form that shardc reads."
    parser = commands.add_parser("convert", help=summary, description=summary)
    parser.add_argument("input", type=Path, metavar="FILE")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="(standard output)")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    if not importlib.util.find_spec("jax"):
        raise Error("converting StableHLO needs JAX: pip install 'shardc[jax]'")
    from .text import convert

    text = convert(options.input).encode()
    if options.output is None:
        sys.stdout.buffer.write(text)
        return
    with files.staged(options.output.parent) as stage:
        (stage / options.output.name).write_bytes(text)
