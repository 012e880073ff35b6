"""Writes ordinary and broken checkpoints of one 2x3 tensor into a new folder."""

import json
import struct
import sys
from pathlib import Path

NAME = "layers.0/step"
VALUES = [1, 2, 3, 4, 5, 6]
F32 = struct.pack("<6f", *VALUES)
ENTRY = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}

folder = Path(sys.argv[1])


def save(name, data):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)


def write(name, header, data=F32, misalignment=0):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + misalignment)
    save(f"{name}.safetensors", struct.pack("<Q", len(text)) + text + data)


def index(name, file):
    text = json.dumps({"metadata": {}, "weight_map": {NAME: file, "other": "absent"}}, indent=1)
    save(name, text.replace("\n", "\r\n").encode("utf-8-sig"))


write("plain", {NAME: ENTRY})
write("unaligned", {NAME: ENTRY}, misalignment=1)
halves = ENTRY | {"data_offsets": [0, 12]}
write("f16", {NAME: halves | {"dtype": "F16"}}, struct.pack("<6e", *VALUES), misalignment=1)
write(
    "bf16",
    {NAME: halves | {"dtype": "BF16"}},
    b"".join(F32[i + 2 : i + 4] for i in range(0, 24, 4)),
)
extra = {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [24, 25]}
write("extras", {"__metadata__": {"format": "pt"}, NAME: ENTRY, "scale": extra}, F32 + b"\0")
write("modèle un/model-00002-of-00002", {NAME: ENTRY})
write("modèle un/model-00001-of-00002", {})
index("modèle un/model.safetensors.index.json", "model-00002-of-00002.safetensors")
write("single/anything", {NAME: ENTRY})

save("empty.safetensors", b"")
save("text.safetensors", b"version https://git-lfs.github.com/spec/v1\n")
write("syntax", b'{"a": ')
write("deep", b'{"a": ' + b"[" * 100000)
write("large", b"{}" + b" " * (33 << 20))
write("crowded", b'{"a": [' + b"{}," * 8000000 + b"{}]}")
write("short", {NAME: ENTRY}, F32[:-1])
write("offsets", {NAME: ENTRY | {"data_offsets": [4, 24]}})
write("overflow", {NAME: ENTRY | {"shape": [1 << 62, 4]}})
write("rank", {NAME: ENTRY | {"shape": [1] * 13}})
write("c64", {NAME: ENTRY | {"dtype": "C64"}})
write("shape", {NAME: ENTRY | {"shape": [3, 2]}})
write("integers", {NAME: ENTRY | {"dtype": "I32"}})
write("none", {})
index("outside.json", "../plain.safetensors")
index("wrong.json", "none.safetensors")
index("gone.json", "gone.safetensors")
