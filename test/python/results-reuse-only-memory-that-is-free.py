# UNSUPPORTED: sanitize
# RUN: rm -rf %t && mkdir -p %t && %python %s %t

import sys
from pathlib import Path

import numpy as np
import shardc

SOURCE = """
!x = tensor<300x400xf32>
func.func @main(%x: !x) -> (!x {spmd.name = "y"}) {
  %y = spmd.add %x, %x : (!x, !x) -> !x
  return %y : !x
}
"""
source = Path(sys.argv[1], "model.mlir")
source.write_text(SOURCE)
model = shardc.load(shardc.compile(source))


def doubled(value):
    return model(np.full((300, 400), value, np.float32))["y"]


# Only views of these results are left, and later calls must not write over them.
views = [doubled(value)[7:, ::3].T for value in range(4)]
# Ballast of the same size would take memory that had gone back to the system's allocator.
addresses, ballast = set(), []
for _ in range(8):
    addresses.add(doubled(-1).ctypes.data)
    ballast.append(np.empty((300, 400), np.float32))
model.close()

assert len(addresses) <= 2
assert [np.unique(view).tolist() for view in views] == [[0], [2], [4], [6]]
