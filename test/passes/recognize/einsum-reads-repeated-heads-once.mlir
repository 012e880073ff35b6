// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s --implicit-check-not=broadcast

// CHECK: spmd.einsum "hzsd,htd->hzst"
func.func @main(%q: tensor<6x4x8xf32>, %k: tensor<2x1x5x8xf32>) -> tensor<6x4x5xf32> {
  %copies = spmd.broadcast %k : (tensor<2x1x5x8xf32>) -> tensor<2x3x5x8xf32>
  %keys = spmd.reshape %copies : (tensor<2x3x5x8xf32>) -> tensor<6x5x8xf32>
  %scores = spmd.einsum "hsd,htd->hst" %q, %keys : (tensor<6x4x8xf32>, tensor<6x5x8xf32>) -> tensor<6x4x5xf32>
  return %scores : tensor<6x4x5xf32>
}
