"""From the start of a process to its first token, with the files in the page cache."""

import subprocess
import sys
from pathlib import Path

from ..step import Step
from .native import link
from .ours import EXAMPLES

GPT2 = "openai-community/gpt2"
PROMPT = ["464", "2068", "7586", "21831", "18045", "625", "262", "16931"]

# The script exits at once, so that Python's shutdown is not timed.
SCRIPT = """
import os, sys, torch, transformers
model = transformers.GPT2LMHeadModel.from_pretrained(sys.argv[1], local_files_only=True)
with torch.no_grad():
    logits = model(torch.tensor([list(map(int, sys.argv[2:]))]), logits_to_keep=1).logits
print(logits.argmax().item(), flush=True)
os._exit(0)
"""


def prepare(folder: Path) -> dict[str, float]:
    build = [sys.executable, "-m", "shardc", "build", GPT2, "--mesh", "tp=2", "-o", str(folder)]
    subprocess.run(build, check=True)
    link(EXAMPLES / "generate.c", folder / "generate")
    return {}


def _process(*command: str | Path) -> Step:
    def run() -> int:
        return int(subprocess.check_output([*command, *PROMPT]))

    return Step(run, [run()], in_child=True)


def ours(folder: Path) -> Step:
    return _process(folder / "generate", folder, "1")


def transformers(_folder: Path) -> Step:
    return _process(sys.executable, "-c", SCRIPT, GPT2)
