// REQUIRES: cuda-emulated
// RUN: %python -c "import numpy as np, safetensors.numpy as s; \
// RUN:   s.save_file({'arg0': np.ones((6, 4), 'f4'), 'arg1': np.array([0, 1, 2, 7], 'i4')}, '%t.inputs')"
// RUN: shardc compile %s --target cuda -o %t.so
// RUN: not shardc-run %t.so --inputs %t.inputs 2>&1 | FileCheck %s
// RUN: not %as-torchrun 2 shardc-run %t.so --inputs %t.inputs 2>&1 | FileCheck %s --check-prefixes=CHECK,BOTH
spmd.mesh <["x"=2]>

!table = tensor<6x4xf32>
#split = #spmd.sharding<[{"x"}]>

func.func @main(%table: !table, %ids: tensor<4xi32> {spmd.sharding = #split})
    -> (tensor<4xf32> {spmd.sharding = #split}) {
  // CHECK: .mlir:[[@LINE+2]]:{{.*}} kernel on rank 1: index 7 is out of range for a dimension of size 6
  // BOTH: .mlir:[[@LINE+1]]:{{.*}} kernel on rank 1: index 7 is out of range for a dimension of size 6
  %0 = spmd.gather "vb,b->b" %table, %ids : (!table, tensor<4xi32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
