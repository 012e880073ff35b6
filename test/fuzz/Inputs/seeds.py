"""Writes a fuzzer's first inputs, mostly from the tests' own programs.

usage: seeds.py FUZZER FOLDER SHARDC
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
LONGEST = 8000


def programs():
    folders = ["examples", "test", "build/test/output"]  # the last has what the tests exported
    for path in sorted(path for folder in folders for path in (ROOT / folder).rglob("*.mlir")):
        for piece in re.split(r"^// ?---.*", path.read_text(errors="replace"), flags=re.MULTILINE):
            text = re.sub(r"^\s*(//.*\n)?", "", piece, flags=re.MULTILINE)
            if "func" in text and len(text) < LONGEST:
                yield text


def matches(pattern):
    return sorted({found for text in programs() for found in re.findall(pattern, text)})


class Model(ctypes.Structure):
    _fields_ = (
        ("abi_version", ctypes.c_int64),
        ("backend", ctypes.c_void_p),
        ("manifest", ctypes.c_char_p),
    )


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
            yield Model.in_dll(ctypes.CDLL(library), "shardc_model").manifest.decode()


def tensor_headers():
    for dtype, shape in (("F32", [2, 4]), ("BF16", [16]), ("I64", [1, 4, 1]), ("BOOL", [32])):
        a = {"dtype": dtype, "shape": shape, "data_offsets": [0, 32]}
        b = {"dtype": "U8", "shape": [8, 4], "data_offsets": [32, 64]}
        yield json.dumps({"__metadata__": {"format": "pt"}, "a": a, "b": b})


fuzzer, folder, shardc = sys.argv[1:]
seeds = {
    "sharding": lambda: matches(r"(?:sharded |sharding|extent|mesh )<(\[.*?)>"),
    "equation": lambda: matches(r'"([A-Za-z,]*->[A-Za-z]*)"'),
    "stablehlo": lambda: (text for text in programs() if "stablehlo." in text),
    "passes": lambda: (text for text in programs() if "stablehlo." not in text),
    "tensor_file": tensor_headers,
    "manifest": lambda: manifests(shardc),
}[fuzzer]()
Path(folder).mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds):
    Path(folder, f"seed-{number}").write_text(seed)
