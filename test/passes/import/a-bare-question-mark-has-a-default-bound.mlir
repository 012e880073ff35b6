// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s

// A bound that the file gives one size holds for those that must equal it.
// CHECK: spmd.size "main_arg0_dim0" from 1 to 1024
// CHECK: spmd.size "main_arg0_dim1" from 1 to 4096
// CHECK-NOT: spmd.size
!y = tensor<?x?xf32, #stablehlo.bounds<?, 4096>>
func.func @main(%x: tensor<?x?xf32>, %y: !y) -> tensor<?x?xf32> {
  %0 = "stablehlo.add"(%x, %y) : (tensor<?x?xf32>, !y) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}
