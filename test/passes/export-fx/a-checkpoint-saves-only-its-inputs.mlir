// RUN: shardc-opt %s --spmd-export-fx | FileCheck %s

// CHECK:      "saved": [
// CHECK-NEXT: "argument": 0}],
// CHECK-NEXT: "forward": [
// CHECK:      ".exp"
// CHECK:      "backward": [
// CHECK:      ".exp"

!x = tensor<8xf32>
!s = tensor<f32>
func.func @main(%x: !x, %g: !s {spmd.backward}) -> (!s, !x {spmd.backward}) {
  %y = spmd.checkpoint {
    %e = spmd.exp %x : (!x) -> !x
    %s = spmd.sin %e : (!x) -> !x
    spmd.yield %s : !x
  } : () -> !x
  %loss = spmd.reduce "sum" %y dims [0] : (!x) -> !s
  %scaled = spmd.mul %loss, %g : (!s, !s) -> !s
  %dx = spmd.gradient %scaled wrt %x : (!s, !x) -> !x
  return %loss, %dx : !s, !x
}
