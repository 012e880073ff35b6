// The gradient of a token shift. Its 4097 rows would be sharded otherwise than the 4096.
// RUN: shardc-opt %s --spmd-propagate | FileCheck %s --implicit-check-not=spmd.pad
// RUN: shardc check %s

!x = tensor<4096x64xf32>
!longer = tensor<4097x64xf32>
!shorter = tensor<4095x64xf32>
#rows = #spmd.sharding<[{"x"}, {}]>
spmd.mesh <["x"=4]>

// CHECK-LABEL: @joined
// CHECK: spmd.pad %arg0, %arg1 low [-1, 0] high [1, 0]
func.func @joined(%x: !x {spmd.sharding = #rows}, %fill: tensor<f32>) -> (!x {spmd.sharding = #rows}) {
  %a = spmd.pad %x, %fill low [0, 0] high [1, 0] : (!x, tensor<f32>) -> !longer
  %b = spmd.pad %a, %fill low [-1, 0] high [0, 0] : (!longer, tensor<f32>) -> !x
  return %b : !x
}

// CHECK-LABEL: @a_cropped_row_stays_lost
// CHECK-COUNT-2: spmd.pad
func.func @a_cropped_row_stays_lost(%x: !x {spmd.sharding = #rows}, %fill: tensor<f32>) -> !x {
  %a = spmd.pad %x, %fill low [-1, 0] high [0, 0] : (!x, tensor<f32>) -> !shorter
  %b = spmd.pad %a, %fill low [1, 0] high [0, 0] : (!shorter, tensor<f32>) -> !x
  return %b : !x
}

// CHECK-LABEL: @fillers_differ
// CHECK-COUNT-2: spmd.pad
func.func @fillers_differ(%x: !shorter {spmd.sharding = #rows}, %one: tensor<f32>, %other: tensor<f32>) -> !longer {
  %a = spmd.pad %x, %one low [1, 0] high [0, 0] : (!shorter, tensor<f32>) -> !x
  %b = spmd.pad %a, %other low [1, 0] high [0, 0] : (!x, tensor<f32>) -> !longer
  return %b : !longer
}
