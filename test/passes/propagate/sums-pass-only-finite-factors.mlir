// RUN: shardc-opt %s --spmd-propagate | FileCheck %s

!t = tensor<64xf32>
!half = tensor<64xf16>
!s = tensor<f32>
#pending = #spmd.sharding<[{}], sum{"x"}>
spmd.mesh <["x"=2]>
spmd.size "some" from 1 to 8
spmd.size "maybe_none" from 0 to 8

// CHECK-LABEL: @constants_masks_gates_and_sizes(
// CHECK-NOT: spmd.reshard
// CHECK: return
func.func @constants_masks_gates_and_sizes(%a: !t {spmd.sharding = #pending}, %x: !t,
    %mask: tensor<64xi1>) -> (!t {spmd.sharding = #pending}) {
  %three = spmd.constant dense<3.0> : !s
  %kept = spmd.cast %mask : (tensor<64xi1>) -> !t
  %scale = spmd.mul %kept, %three : (!t, !s) -> !t
  %0 = spmd.mul %a, %scale : (!t, !t) -> !t
  %gate = spmd.sigmoid %x : (!t) -> !t
  %1 = spmd.mul %gate, %0 : (!t, !t) -> !t
  %weights = spmd.softmax %x dim 0 : (!t) -> !t
  %weighted = spmd.mul %1, %weights : (!t, !t) -> !t
  %2 = spmd.div %weighted, %three : (!t, !s) -> !t
  %size = spmd.size_value "some" : () -> tensor<i64>
  %count = spmd.cast %size : (tensor<i64>) -> !s
  %3 = spmd.div %2, %count : (!t, !s) -> !t
  return %3 : !t
}

// CHECK-LABEL: @integers(
// CHECK-NOT: spmd.reshard
// CHECK: return
func.func @integers(%a: tensor<64xi32> {spmd.sharding = #pending}, %b: tensor<64xi32>)
    -> (tensor<64xi32> {spmd.sharding = #pending}) {
  %0 = spmd.mul %a, %b : (tensor<64xi32>, tensor<64xi32>) -> tensor<64xi32>
  return %0 : tensor<64xi32>
}

// CHECK-LABEL: @size_that_may_be_zero(
// CHECK: spmd.reshard %arg0
func.func @size_that_may_be_zero(%a: !t {spmd.sharding = #pending})
    -> (!t {spmd.sharding = #pending}) {
  %size = spmd.size_value "maybe_none" : () -> tensor<i64>
  %count = spmd.cast %size : (tensor<i64>) -> !s
  %0 = spmd.div %a, %count : (!t, !s) -> !t
  return %0 : !t
}

// CHECK-LABEL: @cast_that_may_overflow(
// CHECK: spmd.reshard %arg0
func.func @cast_that_may_overflow(%a: !half {spmd.sharding = #pending}, %b: tensor<64xi32>)
    -> (!half {spmd.sharding = #pending}) {
  %factor = spmd.cast %b : (tensor<64xi32>) -> !half
  %0 = spmd.mul %a, %factor : (!half, !half) -> !half
  return %0 : !half
}
