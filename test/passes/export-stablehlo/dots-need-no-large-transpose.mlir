// RUN: shardc-opt %s --spmd-export-stablehlo | FileCheck %s

// A weight's gradient sums over two dimensions, which become one.
// CHECK-LABEL: func.func @gradient
// CHECK-NOT: stablehlo.transpose
// CHECK: stablehlo.dot_general{{.*}}(tensor<6x4xf32>, tensor<6x5xf32>) -> tensor<4x5xf32>
func.func @gradient(%x: tensor<2x3x4xf32>, %dy: tensor<2x3x5xf32>) -> tensor<4x5xf32> {
  %dw = spmd.einsum "bsi,bso->io" %x, %dy : (tensor<2x3x4xf32>, tensor<2x3x5xf32>) -> tensor<4x5xf32>
  return %dw : tensor<4x5xf32>
}

// On the left, the large operand would have to be transposed.
// CHECK-LABEL: func.func @batch
// CHECK: stablehlo.dot_general{{.*}}(tensor<2x16x3xf32>, tensor<2x16x32xf32>) -> tensor<2x3x32xf32>
func.func @batch(%scores: tensor<2x16x32xf32>, %q: tensor<2x16x3xf32>) -> tensor<2x32x3xf32> {
  %dk = spmd.einsum "hqk,hqd->hkd" %scores, %q
      : (tensor<2x16x32xf32>, tensor<2x16x3xf32>) -> tensor<2x32x3xf32>
  return %dk : tensor<2x32x3xf32>
}
