# UNSUPPORTED: sanitize
# RUN: rm -rf %t && mkdir -p %t && %python %s %t | FileCheck %s

import sys
from pathlib import Path

import numpy as np
import shardc

SOURCE = """
spmd.mesh <["tp"=2]>
spmd.size "n" from 1 to 4
!x = tensor<?x3xf32, #spmd.extent<[n, 3]>>
!half = tensor<?x3xbf16, #spmd.extent<[n, 3]>>
func.func @main(%x: !x {spmd.name = "x"}, %k: tensor<i32> {spmd.name = "k"},
                %w: tensor<3xf32> {spmd.name = "w", spmd.frozen, spmd.sharding = #spmd.sharding<[{"tp"}]>},
                %count: tensor<i32> {spmd.name = "count"})
    -> (!half {spmd.name = "y"}, tensor<i32> {spmd.name = "count", spmd.updates = 3}) {
  %y = spmd.OP %x, %w : (!x, tensor<3xf32>) -> !x
  %half = spmd.cast %y : (!x) -> !half
  %sum = spmd.add %count, %k : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %half, %sum : !half, tensor<i32>
}
"""
source = Path(sys.argv[1], "my model.mlir")


def load(op):
    source.write_text(SOURCE.replace("OP", op))
    return shardc.load(shardc.compile(source), {"w": [1, 2, -3], "unknown": 0})


def refused(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except shardc.Error as error:
        print("refused:", error)


model = load("mul")
print(model.mesh, model.functions, model["main"].inputs, model["main"].outputs)
# CHECK: {'tp': 2} ['main'] ['x', 'k'] ['y']

# Inputs may be strided or of the other byte order. Results stay as they are after later calls.
x = np.arange(6, dtype=np.float32).reshape(3, 2).T
for result in [model(x, 1), model(k=2, x=x.astype(">f4") + 1), model([[1, 1, 1]], np.int32(3))]:
    print(result["y"].dtype, result["y"].tolist())
# CHECK-NEXT: float32 {{\[}}[0.0, 4.0, -12.0], [1.0, 6.0, -15.0]]
# CHECK-NEXT: float32 {{\[}}[1.0, 6.0, -15.0], [2.0, 8.0, -18.0]]
# CHECK-NEXT: float32 {{\[}}[1.0, 2.0, -3.0]]

model.repeat()
print("count:", model.state("count"))
model.zero_state()
print("count:", model.state("count"))
# CHECK-NEXT: count: 9
# CHECK-NEXT: count: 0

print("recompiled:", load("add")([[1, 1, 1]], 0)["y"], "first:", model([[1, 1, 1]], 0)["y"])
# CHECK-NEXT: recompiled: {{\[}}[ 2. 3. -2.]] first: {{\[}}[ 1. 2. -3.]]

refused(model, x)
refused(model, x.astype(np.float64), 1)
refused(model, x, 1.5)
refused(model, x, 2**40)
refused(model, x[:, :2], 1)
refused(model.__getitem__, "mian")
model.close()
refused(model, x, 1)
refused(load, "nonsense")
refused(shardc.load, source)
# CHECK-NEXT: refused: main takes the inputs (x, k), but got 1 by position
# CHECK-NEXT: refused: input 'x': expected f32[2, 3], got f64[2, 3]
# CHECK-NEXT: refused: k cannot be read as a tensor of int32
# CHECK-NEXT: refused: k cannot be read as a tensor of int32
# CHECK-NEXT: refused: {{.*}}x{{.*}}2
# CHECK-NEXT: refused: {{.*}}mian
# CHECK-NEXT: refused: the model is closed
# CHECK-NEXT: refused: {{.*}}my model.mlir:10:{{.*}}spmd.nonsense
# CHECK: refused: {{.*}}my model.mlir

print("imported torch:", "torch" in sys.modules)
# CHECK-NEXT: imported torch: False
