// RUN: shardc-opt %s --spmd-simplify | FileCheck %s --implicit-check-not=spmd.reverse

!x = tensor<4x6xf32>

// CHECK-LABEL: @along_the_scan
// CHECK: spmd.scan "sum" %arg0 dim 1 {reverse}
func.func @along_the_scan(%x: !x) -> !x {
  %a = spmd.reverse %x dims [0, 1] : (!x) -> !x
  %b = spmd.scan "sum" %a dim 1 : (!x) -> !x
  %c = spmd.reverse %b dims [0, 1] : (!x) -> !x
  return %c : !x
}

// CHECK-LABEL: @across_the_scan
// CHECK: spmd.scan "sum" %arg0 dim 1 :
func.func @across_the_scan(%x: !x) -> !x {
  %a = spmd.reverse %x dims [0] : (!x) -> !x
  %b = spmd.scan "sum" %a dim 1 : (!x) -> !x
  %c = spmd.reverse %b dims [0] : (!x) -> !x
  return %c : !x
}

// CHECK-LABEL: @other_dimensions
// CHECK-COUNT-2: spmd.reverse
func.func @other_dimensions(%x: !x) -> !x {
  %a = spmd.reverse %x dims [0] : (!x) -> !x
  %b = spmd.reverse %a dims [1] : (!x) -> !x
  return %b : !x
}
