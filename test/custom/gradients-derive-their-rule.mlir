// RUN: shardc-opt %s --split-input-file --spmd-grad --verify-diagnostics | FileCheck %s

!x = tensor<8x6xf32>
!w = tensor<6xf32>
// CHECK: spmd.custom "f.vjp"(%arg0, %arg1, %{{.*}}) rule "bi,i,b->bi,i sum"
// CHECK-SAME: cotangents = array<i1: false, true>
// CHECK-SAME: wanted = array<i1: true, true>
func.func @sum(%x: !x, %w: !w) -> (!x, !w) {
  %y:2 = spmd.custom "f"(%x, %w) rule "bi,i->bi,b sum" {differentiable} : (!x, !w) -> (!x, tensor<8xf32>)
  %loss = spmd.reduce "sum" %y#1 dims [0] : (tensor<8xf32>) -> tensor<f32>
  %d:2 = spmd.gradient %loss wrt %x, %w : (tensor<f32>, !x, !w) -> (!x, !w)
  return %d#0, %d#1 : !x, !w
}

// A rank's own maximum need not be the one that has the gradient.
// CHECK: spmd.custom "f.vjp"{{.*}} rule "bi,i,b->i sum whole(i)"
func.func @max(%x: !x, %w: !w) -> !w {
  %y = spmd.custom "f"(%x, %w) rule "bi,i->b max" {differentiable} : (!x, !w) -> tensor<8xf32>
  %loss = spmd.reduce "sum" %y dims [0] : (tensor<8xf32>) -> tensor<f32>
  %d = spmd.gradient %loss wrt %w : (tensor<f32>, !w) -> !w
  return %d : !w
}

// -----

func.func @main(%x: tensor<6xf32>) -> tensor<6xf32> {
  // expected-error @below {{f lies between a gradient's inputs and its loss, and has no gradient}}
  %loss = spmd.custom "f"(%x) : (tensor<6xf32>) -> tensor<f32>
  %d = spmd.gradient %loss wrt %x : (tensor<f32>, tensor<6xf32>) -> tensor<6xf32>
  return %d : tensor<6xf32>
}
