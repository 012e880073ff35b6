// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s --implicit-check-not=spmd.exp --implicit-check-not=spmd.cross_entropy

func.func @main(%x: tensor<4x8xf32>, %t: tensor<4xi32>, %g: tensor<4xf32>) -> (tensor<4xf32>, tensor<4x8xf32>) {
  // CHECK: %{{.*}}, %[[LSE:.*]] = spmd.cross_entropy "none" %arg0, %[[TARGETS:[0-9]+]]
  %max = spmd.reduce "max" %x dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %shifted = spmd.sub %x, %max : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %e = spmd.exp %shifted : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %s = spmd.reduce "sum" %e dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %log = spmd.log %s : (tensor<4x1xf32>) -> tensor<4x1xf32>
  %logs = spmd.sub %shifted, %log : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %picked = spmd.gather "bv,b->b" %logs, %t {out_of_range = "clamp"} : (tensor<4x8xf32>, tensor<4xi32>) -> tensor<4xf32>
  // CHECK: spmd.cross_entropy_backward "none" %arg0, %[[TARGETS]], %[[LSE]]
  %zero = spmd.constant dense<0.0> : tensor<4x8xf32>
  %hot = spmd.scatter "sum" "bv,b->b" %zero, %g, %t {out_of_range = "drop"} : (tensor<4x8xf32>, tensor<4xf32>, tensor<4xi32>) -> tensor<4x8xf32>
  %total = spmd.reduce "sum" %hot dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %share = spmd.div %total, %s : (tensor<4x1xf32>, tensor<4x1xf32>) -> tensor<4x1xf32>
  %spread = spmd.mul %share, %e : (tensor<4x1xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  %dx = spmd.sub %hot, %spread : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %picked, %dx : tensor<4xf32>, tensor<4x8xf32>
}
