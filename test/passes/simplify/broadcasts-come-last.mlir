// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

!t = tensor<8x4xf32>

// CHECK-LABEL: @gain
// CHECK-NEXT: %[[GAIN:.*]] = spmd.exp %arg1 : (tensor<4xf32>)
// CHECK-NEXT: spmd.mul %arg0, %[[GAIN]]
// CHECK-NEXT: return
func.func @gain(%x: !t, %g: tensor<4xf32>) -> !t {
  %row = spmd.reshape %g : (tensor<4xf32>) -> tensor<1x4xf32>
  %rows = spmd.broadcast %row : (tensor<1x4xf32>) -> !t
  %gain = spmd.exp %rows : (!t) -> !t
  %y = spmd.mul %x, %gain : (!t, !t) -> !t
  return %y : !t
}

// CHECK-LABEL: @moved
// CHECK-NEXT: spmd.reshape %arg0 : (tensor<4xf32>) -> tensor<4x1xf32>
// CHECK-NEXT: spmd.broadcast {{.*}} -> tensor<4x3xf32>
// CHECK-NEXT: return
func.func @moved(%g: tensor<4xf32>) -> tensor<4x3xf32> {
  %rows = spmd.broadcast %g : (tensor<4xf32>) -> !t
  %columns = spmd.transpose %rows dims [1, 0] : (!t) -> tensor<4x8xf32>
  %some = spmd.slice %columns start [0, 2] : (tensor<4x8xf32>) -> tensor<4x3xf32>
  return %some : tensor<4x3xf32>
}
