// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-grad | FileCheck %s --implicit-check-not=spmd.gradient --implicit-check-not=spmd.moments --implicit-check-not=spmd.softmax_stats

// The variance times the log-sum-exp.
// CHECK: spmd.exp
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %n = spmd.constant dense<8.0> : tensor<f32>
  %s = spmd.reduce "sum" %x dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %m = spmd.div %s, %n : (tensor<4x1xf32>, tensor<f32>) -> tensor<4x1xf32>
  %c = spmd.sub %x, %m : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %q = spmd.mul %c, %c : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  %v = spmd.reduce "sum" %q dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %mx = spmd.reduce "max" %x dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %sh = spmd.sub %x, %mx : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %e = spmd.exp %sh : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %es = spmd.reduce "sum" %e dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %lg = spmd.log %es : (tensor<4x1xf32>) -> tensor<4x1xf32>
  %lse = spmd.add %lg, %mx : (tensor<4x1xf32>, tensor<4x1xf32>) -> tensor<4x1xf32>
  %t = spmd.mul %v, %lse : (tensor<4x1xf32>, tensor<4x1xf32>) -> tensor<4x1xf32>
  %l = spmd.reduce "sum" %t dims [0, 1] : (tensor<4x1xf32>) -> tensor<f32>
  %g = spmd.gradient %l wrt %x : (tensor<f32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %g : tensor<4x8xf32>
}
