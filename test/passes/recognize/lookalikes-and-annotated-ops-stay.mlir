// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s --implicit-check-not=spmd.softmax

func.func @sum_of_other_exponentials(%x: tensor<4x8xf32>, %other: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %max = spmd.reduce "max" %x dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %shifted = spmd.sub %x, %max : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %e = spmd.exp %shifted : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %f = spmd.exp %other : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %s = spmd.reduce "sum" %f dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  // CHECK: spmd.div
  %y = spmd.div %e, %s : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

func.func @annotated(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // CHECK: spmd.exp {{.*}} sharded
  %max = spmd.reduce "max" %x dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %shifted = spmd.sub %x, %max : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %e = spmd.exp %shifted sharded <[{}, {}]> : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %s = spmd.reduce "sum" %e dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %y = spmd.div %e, %s : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
