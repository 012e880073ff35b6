// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

// CHECK-LABEL: @floats
// CHECK-NEXT: %[[C:.*]] = spmd.constant dense<1.250000e-01> : tensor<f32>
// CHECK-NEXT: spmd.mul %arg0, %[[C]]
func.func @floats(%x: tensor<4xf32>) -> tensor<4xf32> {
  %n = spmd.constant dense<64> : tensor<4xi32>
  %wide = spmd.cast %n : (tensor<4xi32>) -> tensor<4xf32>
  %scale = spmd.rsqrt %wide : (tensor<4xf32>) -> tensor<4xf32>
  %y = spmd.mul %scale, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @integers_wrap
// CHECK-NEXT: spmd.constant dense<-56> : tensor<i8>
// CHECK-NEXT: return
func.func @integers_wrap() -> tensor<i8> {
  %n = spmd.constant dense<100> : tensor<i8>
  %sum = spmd.add %n, %n : (tensor<i8>, tensor<i8>) -> tensor<i8>
  return %sum : tensor<i8>
}

// CHECK-LABEL: @unsigned_order
// CHECK-NEXT: spmd.constant dense<true>
// CHECK-NEXT: return
func.func @unsigned_order() -> tensor<i1> {
  %large = spmd.constant dense<18446744073709551615> : tensor<ui64>
  %one = spmd.constant dense<1> : tensor<ui64>
  %is = spmd.compare "gt" %large, %one : (tensor<ui64>, tensor<ui64>) -> tensor<i1>
  return %is : tensor<i1>
}
