"""Writes the op reference from the dialect's TableGen files.

usage: python tools/op_reference.py docs/ops.md
"""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

INCLUDE = Path(__file__).resolve().parent.parent / "include"
DIALECT = INCLUDE / "shardc" / "dialect"
Record = dict[str, Any]

INTRODUCTION = """\
# Op reference

<!-- Generated from include/shardc/dialect by `./dev format`. -->

An op on tensors is written as its syntax below, then optionally `sharded` with one
[sharding](shardings.md) per result, its other attributes in braces, and its type:

```mlir
%h = spmd.einsum "mk,kn->mn" %x, %w sharded <[{"dp"}, {}]>
    : (tensor<8x16xf32>, tensor<16x4xf32>) -> tensor<8x4xf32>
```

`%name` is a tensor, `%name...` a list of them, and `NAME` an attribute. Square brackets mark what
is optional.
"""


def load_ops() -> list[Record]:
    llvm = subprocess.check_output(["llvm-config-22", "--includedir"], text=True).strip()
    command = ["llvm-tblgen-22", "--dump-json", f"-I{llvm}", f"-I{INCLUDE}", f"{DIALECT}/Spmd.td"]
    records = json.loads(subprocess.check_output(command))
    ops = [records[name] for name in records["!instanceof"]["Op"]]
    for op in ops:
        op["fields"] = {
            name: records[kind["def"]]
            for kind, name in op["arguments"]["args"] + op["regions"]["args"]
        }
        file, line = op["!locs"][0].rsplit(":", 1)
        op["file"], op["line"] = Path(file).name, int(line)
    return sorted(ops, key=lambda op: op["line"])


def spell(name: str, field: Record) -> str:
    classes = field["!superclasses"]
    if "Attr" in classes:
        return name.upper()
    more = "..." if {"Variadic", "VariadicRegion"} & set(classes) else ""
    return f"{{{name}}}{more}" if "Region" in classes else f"%{name}{more}"


def syntax(op: Record) -> str:
    """The op's declarative format in the notation of the introduction."""
    text = op["assemblyFormat"].split("(`sharded`")[0]
    shown = {"sharding", *re.findall(r"\$(\w+)", text)}
    text = re.sub(r"custom<\w+>\((.*?)\)", r"\1", text)
    text = re.sub(r"attr-dict|\^| `:` type\(\$\w+\)", "", text)
    text = re.sub(r"(?<!`)\((.*?)\)\?", r"[\1]", text)
    text = re.sub(r"\$(\w+)", lambda m: spell(m[1], op["fields"][m[1]]), text).replace("`", "")
    text = re.sub(r" (?=,|\[,|\))|(?<=\() ", "", " ".join(text.split()))
    others = [name for name in op["fields"] if name not in shown]
    return f"spmd.{op['opName']} {text}".strip() + (f" [{{{', '.join(others)}}}]" if others else "")


def describe(op: Record) -> str:
    results = [name for _, name in op["results"]["args"]]
    lines = [op["summary"] + "."]
    if len(results) > 1:
        lines.append(f"Results: {', '.join(f'`{name}`' for name in results)}.")
    lines.append(textwrap.dedent(op["description"]).strip())
    body = "\n".join(filter(None, lines))
    return f"### spmd.{op['opName']}\n\n```\n{syntax(op)}\n```\n\n{body}\n"


def section(file: str, ops: list[Record]) -> list[str]:
    """A file's opening comment, a table of its ops that need one line, then its other ops."""
    parts = [f"## {Path(file).stem}\n"]
    if comment := re.match(r"(//.*\n)+", (DIALECT / file).read_text()):
        parts.append(re.sub(r"(?m)^// ?", "", comment[0]))
    brief = [op for op in ops if not op["description"] and len(op["results"]["args"]) <= 1]
    rows = [f"| `{syntax(op)}` | {op['summary']} |\n" for op in brief]
    if rows:
        parts.append("| Op | Meaning |\n|---|---|\n" + "".join(rows))
    return parts + [describe(op) for op in ops if op not in brief]


def main(output: str) -> None:
    ops = load_ops()
    parts = [INTRODUCTION]
    for file in re.findall(r'include ".*/(\w+\.td)"', (DIALECT / "Spmd.td").read_text()):
        if defined := [op for op in ops if op["file"] == file]:
            parts += section(file, defined)
    Path(output).write_text("\n".join(parts))


if __name__ == "__main__":
    main(*sys.argv[1:])
