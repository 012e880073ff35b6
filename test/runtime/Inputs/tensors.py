"""usage: tensors.py FILE [NAME=NUMPY_EXPRESSION...]. Writes a tensor file, or prints one."""

import sys

import numpy
from safetensors.numpy import load_file, save_file

path, *items = sys.argv[1:]
if items:
    pairs = (item.split("=", 1) for item in items)
    save_file({name: eval(value, vars(numpy).copy()) for name, value in pairs}, path)
else:
    for name, tensor in sorted(load_file(path).items()):
        print(name, *(f"{value:g}" for value in tensor.flat))
