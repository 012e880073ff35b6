# RUN: %python %s deep | not shardc-opt --spmd-lower-to-runtime 2>&1 | FileCheck %s
# RUN: %python %s wide | not shardc-opt --spmd-lower-to-runtime --target cuda 2>&1 \
# RUN:   | FileCheck %s --check-prefix=CUDA

# CHECK: error: 'spmd.kernel' is too large to be one kernel
# CUDA: error: 'spmd.kernel' needs more than 510 tensors and sizes

import sys

ops, operands = (5000, 1) if sys.argv[1] == "deep" else (1, 600)
t = "tensor<4xf32>"
print('module attributes {spmd.stage = "fused"} {')
print(f"func.func @main(%x: {t}) -> {t} {{")
print(f"%r = spmd.kernel({', '.join(['%x'] * operands)}) {{")
print(f"^bb0({', '.join(f'%v0_{i}: {t}' for i in range(operands))}):")
for i in range(ops):
    print(f"%v{i + 1}_0 = spmd.exp %v{i}_0 : ({t}) -> {t}")
print(f"spmd.yield %v{ops}_0 : {t}")
print(f"}} : ({', '.join([t] * operands)}) -> {t}")
print(f"return %r : {t} }} }}")
