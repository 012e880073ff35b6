// RUN: shardc-opt %s --spmd-simplify | FileCheck %s --implicit-check-not=spmd.einsum

// CHECK: spmd.mul {{.*}} : (tensor<1x4xf32>, tensor<5x1xf32>) -> tensor<5x4xf32>
func.func @main(%x: tensor<4x1xf32>, %y: tensor<1x5xf32>) -> tensor<5x4xf32> {
  %z = spmd.einsum "mk,kn->nm" %x, %y : (tensor<4x1xf32>, tensor<1x5xf32>) -> tensor<5x4xf32>
  return %z : tensor<5x4xf32>
}
