// RUN: shardc-opt %s --spmd-plan-memory | FileCheck %s --implicit-check-not=spmd.copy

!x = tensor<64xf32>
!s = tensor<f32>
!flag = tensor<i1>

module attributes {spmd.stage = "partitioned"} {
  // The input is copied once, the weights not at all, and the loop works in the result.
  // CHECK: spmd.copy %arg0 {spmd.homes = {{\[}}["result", 0, 0]]}
  // CHECK: spmd.while
  // CHECK: spmd.mul
  // CHECK: spmd.homes = {{\[}}["result", 0, 0]]
  // CHECK: spmd.homes = {{\[}}["result", 0, 0], ["argument", 1, 0]]
  func.func @main(%x: !x, %w: !x, %limit: !s) -> !x {
    %y, %same = spmd.while (%x, %w) {
    ^bb0(%a: !x, %b: !x):
      %top = spmd.reduce "max" %a dims [0] : (!x) -> !s
      %more = spmd.compare "lt" %top, %limit : (!s, !s) -> !flag
      spmd.yield %more : !flag
    } do {
    ^bb0(%a: !x, %b: !x):
      %next = spmd.mul %a, %b : (!x, !x) -> !x
      spmd.yield %next, %b : !x, !x
    } : (!x, !x) -> (!x, !x)
    return %y : !x
  }
}
