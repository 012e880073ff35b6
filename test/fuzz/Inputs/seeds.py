"""Writes a fuzzer's first inputs, mostly from the tests' own programs.

usage: seeds.py FUZZER FOLDER SHARDC
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
LONGEST = 8000


def pieces(*folders):
    for path in sorted(path for folder in folders for path in (ROOT / folder).rglob("*.mlir")):
        yield from re.split(r"^// ?---.*", path.read_text(errors="replace"), flags=re.MULTILINE)


def programs():
    texts = (
        re.sub(r"^\s*(//.*\n)?", "", piece, flags=re.MULTILINE)
        for piece in pieces("examples", "test")
    )
    return [text for text in texts if "func" in text and len(text) < LONGEST]


def single_ops():
    """Each StableHLO op with attributes of its own, alone in a function."""
    op = re.compile(
        r'^( +)%\S+ = ("\w*hlo\.\w+")\((.*?)\)(.*?(?:\(\{\n(?:.*\n){,40}?\1\}\).*?)?) : \((.*)\) -> '
        r"\(?(.*?)\)?(?: loc.*)?$",
        re.MULTILINE,
    )
    seeds = {}
    for piece in pieces("test", "build/test/output"):  # the tests of JAX export into the latter
        for _, name, _, rest, inputs, outputs in op.findall(piece):
            rest = re.sub(r" loc\((?:[^()]|\([^()]*\))*\)", "", rest)
            types, count = re.findall(r"tensor<.*?>", inputs), outputs.count("tensor<")
            operands = [f"%in{i}" for i in range(len(types))]
            arguments = ", ".join(map(": ".join, zip(operands, types, strict=True)))
            results = ", ".join(f"%out#{i}" for i in range(count))
            seeds[name, re.sub(r"[%<]\w+|dense<.*?>", "", rest)] = (
                f"func.func @main({arguments}) -> ({outputs}) {{\n"
                f"%out:{count} = {name}({', '.join(operands)}){rest} : ({inputs}) -> ({outputs})\n"
                f"return {results} : {outputs}\n}}\n"
            )
    return [text for text in seeds.values() if len(text) < LONGEST]


def matches(pattern):
    return sorted({found for text in programs() for found in re.findall(pattern, text)})


def manifests(shardc):
    """Of the programs that each bring an op that no earlier one has."""
    seen = set()
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(programs()):
            ops = set(re.findall(r"spmd\.\w+", text))
            library = Path(folder, f"{number}.so")
            command = [shardc, "compile", "-", "-o", library]
            if (
                ops <= seen
                or subprocess.run(command, input=text, text=True, capture_output=True).returncode
            ):
                continue
            seen |= ops
            # Read, not loaded: a sanitized runtime cannot be loaded into this process.
            yield re.search(rb'\{"target":[^\0]*', library.read_bytes())[0].decode()


def tensor_headers():
    for dtype, shape in (("F32", [2, 4]), ("BF16", [16]), ("I64", [1, 4, 1]), ("BOOL", [32])):
        a = {"dtype": dtype, "shape": shape, "data_offsets": [0, 32]}
        b = {"dtype": "U8", "shape": [8, 4], "data_offsets": [32, 64]}
        yield json.dumps({"__metadata__": {"format": "pt"}, "a": a, "b": b})


fuzzer, folder, shardc = sys.argv[1:]
seeds = {
    "sharding": lambda: matches(r"(?:sharded |sharding|extent|mesh )<(\[.*?)>"),
    "equation": lambda: matches(r'"([A-Za-z,]*->[A-Za-z]*)"'),
    "stablehlo": lambda: single_ops() + [text for text in programs() if "stablehlo." in text],
    "passes": lambda: (text for text in programs() if "stablehlo." not in text),
    "tensor_file": tensor_headers,
    "manifest": lambda: manifests(shardc),
}[fuzzer]()
Path(folder).mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds):
    Path(folder, f"seed-{number}").write_text(seed)
