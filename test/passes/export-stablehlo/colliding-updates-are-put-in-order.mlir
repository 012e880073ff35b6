// XLA's GPU back end applies updates in any order. Only the last of each element may reach it.
// RUN: shardc-opt %s --spmd-export-stablehlo | FileCheck %s

!x = tensor<8x4xf32>
!u = tensor<3x4xf32>
!i = tensor<3xi32>

// CHECK-LABEL: @ordered
// CHECK: "stablehlo.scatter"
// CHECK: stablehlo.maximum
// CHECK: -> tensor<8xi32>
// CHECK: "stablehlo.gather"
// CHECK: %[[LAST:.*]] = "stablehlo.select"
// CHECK: "stablehlo.scatter"(%arg0, %[[LAST]], %arg1)
func.func @ordered(%x: !x, %u: !u, %i: !i) -> !x {
  %y = spmd.scatter "set" "vd,t->td" %x, %u, %i : (!x, !u, !i) -> !x
  return %y : !x
}

// CHECK-LABEL: @unordered
// CHECK-NEXT: "stablehlo.scatter"(%arg0, %arg2, %arg1)
func.func @unordered(%x: !x, %u: !u, %i: !i) -> !x {
  %y = spmd.scatter "set" "vd,t->td" %x, %u, %i {any_order} : (!x, !u, !i) -> !x
  return %y : !x
}
