"""Runs the examples of a Markdown page in an empty folder, where `examples` is the project's.

usage: run_page.py PAGE FOLDER

A fenced block marked `file=NAME` is saved under that name. In a `console` block each `$ ` line is
run, and has to print the lines that follow it, where `...` stands for any text. It has to fail if
and only if those lines hold `error:`.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path


def run(command, expected, folder):
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    pattern = ".*".join(map(re.escape, expected.strip().split("...")))
    printed_it = re.fullmatch(pattern, done.stdout.strip(), re.DOTALL)
    if not printed_it or bool(done.returncode) != ("error:" in expected):
        sys.exit(f"$ {command}\nexit {done.returncode}:\n{done.stdout}\nThe page has:\n{expected}")


page, folder = map(Path, sys.argv[1:])
shutil.rmtree(folder, ignore_errors=True)
folder.mkdir(parents=True)
(folder / "examples").symlink_to(Path(__file__).resolve().parents[2] / "examples")
commands = 0
for info, body in re.findall(r"^```(.*?)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL):
    if name := re.search(r"file=(\S+)", info):
        (folder / name[1]).write_text(body)
    elif info == "console":
        for example in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
            run(*re.split(r"(?<!\\)\n", example, maxsplit=1), folder)
            commands += 1
if not commands:
    sys.exit(f"{page} has no console example")
