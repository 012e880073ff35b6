// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

spmd.mesh <["x"=2]>
!t = tensor<4x4xf32>

// CHECK-LABEL: @annotated
// CHECK-NEXT: %[[A:.*]] = spmd.neg %arg0 sharded <[{"x"}, {}]>
// CHECK-NEXT: spmd.neg %[[A]]
func.func @annotated(%x: !t) -> !t {
  %a = spmd.neg %x sharded <[{"x"}, {}]> : (!t) -> !t
  %b = spmd.neg %a : (!t) -> !t
  return %b : !t
}

// CHECK-LABEL: @recomputed
// CHECK-NEXT: spmd.exp %arg0
// CHECK-NEXT: %[[SAVED:.*]] = spmd.barrier %arg0
// CHECK-NEXT: spmd.exp %[[SAVED]]
func.func @recomputed(%x: !t) -> (!t, !t) {
  %a = spmd.exp %x : (!t) -> !t
  %saved = spmd.barrier %x : (!t) -> !t
  %b = spmd.exp %saved : (!t) -> !t
  return %a, %b : !t, !t
}
