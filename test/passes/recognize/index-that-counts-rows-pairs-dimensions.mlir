// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s

func.func @main(%x: tensor<4x8xf32>, %t: tensor<4xi32>) -> tensor<4xf32> {
  // CHECK: spmd.gather "bv,b->b" %arg0, %arg1 {
  %rows = spmd.iota dim 0 : () -> tensor<4xi32>
  %picked = spmd.gather "rv,b,b->b" %x, %rows, %t {out_of_range = "clamp"} : (tensor<4x8xf32>, tensor<4xi32>, tensor<4xi32>) -> tensor<4xf32>
  return %picked : tensor<4xf32>
}
