// RUN: shardc-opt %s --split-input-file --spmd-lower-to-runtime | FileCheck %s

// The first copy of the loop loads under a constant, and the second under the pad's test.
// CHECK-LABEL: llvm.func @kernel0
// CHECK: %[[INSIDE:.*]] = llvm.mlir.constant(true)
// CHECK-NOT: llvm.icmp "ult"
// CHECK: llvm.cond_br %[[INSIDE]]
// CHECK: llvm.store {{.*}} vector<16xf32>
// CHECK: llvm.icmp "ult"
// CHECK: llvm.intr.masked.load
func.func @main(%x: tensor<64x1022xf32>, %value: tensor<f32>) -> tensor<64x1024xf32> {
  %y = spmd.pad %x, %value low [0, 1] high [0, 1]
      : (tensor<64x1022xf32>, tensor<f32>) -> tensor<64x1024xf32>
  return %y : tensor<64x1024xf32>
}

// -----

// CHECK-LABEL: llvm.func @kernel0
// CHECK-NOT: llvm.mlir.constant(true)
func.func @main(%x: tensor<2048x30xf32>, %value: tensor<f32>) -> tensor<2048x32xf32> {
  %y = spmd.pad %x, %value low [0, 1] high [0, 1]
      : (tensor<2048x30xf32>, tensor<f32>) -> tensor<2048x32xf32>
  return %y : tensor<2048x32xf32>
}
