# Further arguments are a launcher, under which the ranks are processes.
# RUN: rm -rf %t && mkdir %t && %python %s %t | FileCheck %s

import subprocess
import sys
from pathlib import Path

import numpy as np
import shardc
from safetensors.numpy import load_file, save_file

folder, launcher = Path(sys.argv[1]), sys.argv[2:]
library = shardc.compile(Path(__file__).with_name("Inputs") / "exchange.mlir", folder / "model.so")
weights = np.float32(np.arange(1, 73).reshape(3, 12, 2))


def run(title, sizes):
    sizes = np.int32(sizes)  # by sender and receiver
    inputs = {"arg0": np.ones((12, 2), np.float32), "arg1": sizes, "arg2": weights.reshape(36, 2)}
    save_file(inputs, folder / "in")
    command = ["shardc-run", library, "--inputs", folder / "in", "--outputs", folder / "out"]
    ended = subprocess.run([*launcher, *command], capture_output=True, text=True, check=False)
    if ended.returncode:
        print(f"{title}:", ended.stderr)
        return
    wanted = np.zeros((3, 4, 2))  # A row that was not sent has no gradient.
    for (sender, receiver), size in np.ndenumerate(sizes):
        start, place = sizes[sender, :receiver].sum(), sizes[:sender, receiver].sum()
        wanted[sender, start : start + size] = weights[receiver, place : place + size]
    print(f"{title}:", np.array_equal(load_file(folder / "out")["result0"], wanted.reshape(12, 2)))


run("uneven", [[1, 0, 2], [0, 0, 0], [2, 1, 1]])
run("all to one", [[0, 4, 0]] * 3)
run("nothing", [[0, 0, 0]] * 3)
run("too many", [[1, 1, 1], [2, 2, 1], [0, 0, 0]])
# CHECK: uneven: True
# CHECK: all to one: True
# CHECK: nothing: True
# CHECK: too many: {{.*}}exchange.mlir:10{{.*}} rank 1 would {{.*}} more than {{.*}}4
