// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

// CHECK-LABEL: @transposes
// CHECK-NEXT: spmd.transpose %arg0 dims [1, 2, 0]
// CHECK-NEXT: return
func.func @transposes(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %a = spmd.transpose %x dims [1, 0, 2] : (tensor<2x3x4xf32>) -> tensor<3x2x4xf32>
  %b = spmd.transpose %a dims [0, 2, 1] : (tensor<3x2x4xf32>) -> tensor<3x4x2xf32>
  return %b : tensor<3x4x2xf32>
}

// CHECK-LABEL: @slices
// CHECK-NEXT: spmd.slice %arg0 start [5] step [6]
// CHECK-NEXT: return
func.func @slices(%x: tensor<32xf32>) -> tensor<3xf32> {
  %a = spmd.slice %x start [1] step [2] : (tensor<32xf32>) -> tensor<15xf32>
  %b = spmd.slice %a start [2] step [3] : (tensor<15xf32>) -> tensor<3xf32>
  return %b : tensor<3xf32>
}

// CHECK-LABEL: @reshapes
// CHECK-NEXT: return %arg0
func.func @reshapes(%x: tensor<6xf32>) -> tensor<6xf32> {
  %a = spmd.reshape %x : (tensor<6xf32>) -> tensor<6x1xf32>
  %b = spmd.transpose %a dims [1, 0] : (tensor<6x1xf32>) -> tensor<1x6xf32>
  %c = spmd.reduce "sum" %b dims [0] : (tensor<1x6xf32>) -> tensor<6xf32>
  return %c : tensor<6xf32>
}
