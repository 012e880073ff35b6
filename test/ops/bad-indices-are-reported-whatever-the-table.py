# An index is checked even where the result does not depend on it, or no fused kernel checks it.
# UNSUPPORTED: sanitize
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s | FileCheck %s

from pathlib import Path

import numpy as np
import shardc

PROGRAMS = {
    ("ones", "tensor<2xi64>"): """
      %table = spmd.constant dense<1> : tensor<5xi64>
      %y = spmd.gather "v,n->n" %table, %i : (tensor<5xi64>, tensor<2xi64>) -> tensor<2xi64>""",
    ("f64 gradient", "tensor<2x5xf64>"): """
      %x = spmd.iota dim 1 : () -> tensor<2x5xf64>
      %row = spmd.constant dense<1.0> : tensor<2xf64>
      %y = spmd.cross_entropy_backward "none" %x, %i, %row, %row {ignore_index = -100}
          : (tensor<2x5xf64>, tensor<2xi64>, tensor<2xf64>, tensor<2xf64>) -> tensor<2x5xf64>""",
}
for number, ((title, type), body) in enumerate(PROGRAMS.items()):
    source = Path(f"{number}.mlir")
    source.write_text(f"func.func @main(%i: tensor<2xi64>) -> {type} {{{body} return %y : {type}}}")
    model = shardc.load(shardc.compile(source))
    model(np.int64([4, 0 if title == "ones" else -100]))
    try:
        model(np.int64([4, 5]))
    except shardc.Error as error:
        print(f"{title}: {error}")
# CHECK: ones: {{.*}}index 5 is out of range
# CHECK: f64 gradient: {{.*}}index 5 is out of range
