"""`python -m shardc COMMAND`."""

import argparse
import sys

from .errors import Error
from .examples import add_parser as add_example_parser
from .huggingface.command import add_parser as add_build_parser
from .stablehlo.command import add_parser as add_convert_parser


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m shardc")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    # Each command adds a parser here and sets `run`, which imports the framework that it needs.
    add_build_parser(commands)
    add_convert_parser(commands)
    add_example_parser(commands)
    options = parser.parse_args()
    try:
        options.run(options)
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
