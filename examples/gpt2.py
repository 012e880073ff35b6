"""Exports GPT-2 with its real weights, runs it on several meshes, and compares with PyTorch.

PYTHONPATH=tools/python python examples/gpt2.py build/gpt2 --ranks 1 2 3 4
"""

import argparse
import sys
from pathlib import Path

import shardc
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

NAME = "openai-community/gpt2"
TEXT = "The quick brown fox jumps over the lazy dog."
TOLERANCE = 2e-4

# Parameters only. The head is tied to the table, and GPT-2's matrices are [input, output].
SHARDINGS = {
    "transformer.wte.weight": ("tp", None),
    "*.attn.c_attn.weight": (None, "tp"),
    "*.mlp.c_fc.weight": (None, "tp"),
    "*.c_proj.weight": ("tp", None),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--ranks", type=int, nargs="+", default=[2])
options = parser.parse_args()

model = GPT2LMHeadModel.from_pretrained(NAME).eval()
ids = AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids
with torch.no_grad():
    wanted = model(ids, labels=ids)
print(f"PyTorch: loss {wanted.loss:.2f}")

seq = {1: torch.export.Dim("seq", max=model.config.n_positions)}
entries = {
    "loss": shardc.Entry((ids,), {"labels": ids}, dynamic_shapes=(seq, seq), outputs=["loss"]),
    "logits": shardc.Entry((ids,), dynamic_shapes=(seq,)),
}
exported = shardc.export(model, entries, options.folder, mesh={"tp": 2}, shardings=SHARDINGS)

for ranks in options.ranks:
    library = shardc.compile(exported, options.folder / "gpt2.so", mesh={"tp": ranks})
    with shardc.load(library) as compiled:
        got = compiled["logits"](ids) | compiled["loss"](ids, labels=ids)
        collectives = compiled.stats()["collectives"]
        most = max(map(compiled.parameter_bytes, range(ranks)))
    errors = {name: (x - wanted[name]).norm() / wanted[name].norm() for name, x in got.items()}
    print(
        f"tp={ranks}: loss off by {errors['loss']:.0e}, logits by {errors['logits']:.0e};"
        f" {collectives} collectives for the loss, {most / 1e6:.0f} MB of weights per rank"
    )
    if not all(error <= TOLERANCE for error in errors.values()):
        sys.exit(f"that is over the tolerance of {TOLERANCE}")
