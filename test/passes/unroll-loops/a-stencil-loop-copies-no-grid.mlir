// RUN: shardc-opt %s --spmd-plan-memory | FileCheck %s --implicit-check-not='spmd.copy {{.*}}256x256'
// RUN: shardc check %s

!grid = tensor<256x256xf32>
!i = tensor<i32>
spmd.mesh <["x"=2]>

// Of 5 trips, one runs before the loop. Each is one kernel.
// CHECK-LABEL: @smooth(
// CHECK: spmd.reverse
// CHECK-NOT: spmd.reverse
// CHECK: spmd.while
// CHECK-COUNT-2: spmd.reverse
// CHECK-NOT: spmd.reverse
func.func @smooth(%u: !grid {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) -> !grid {
  %zero = spmd.constant dense<0> : !i
  %one = spmd.constant dense<1> : !i
  %trips = spmd.constant dense<5> : !i
  %last:2 = spmd.while(%zero, %u) {
  ^bb0(%i: !i, %v: !grid):
    %more = spmd.compare "lt" %i, %trips : (!i, !i) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^bb0(%i: !i, %v: !grid):
    %mirrored = spmd.reverse %v dims [1] : (!grid) -> !grid
    %next = spmd.sub %v, %mirrored : (!grid, !grid) -> !grid
    %j = spmd.add %i, %one : (!i, !i) -> !i
    spmd.yield %j, %next : !i, !grid
  } : (!i, !grid) -> (!i, !grid)
  return %last#1 : !grid
}

// The new grid takes the place of the older one.
// CHECK-LABEL: @wave(
func.func @wave(%u: !grid, %w: !grid) -> !grid {
  %zero = spmd.constant dense<0> : !i
  %one = spmd.constant dense<1> : !i
  %trips = spmd.constant dense<6> : !i
  %last:3 = spmd.while(%zero, %u, %w) {
  ^bb0(%i: !i, %old: !grid, %v: !grid):
    %more = spmd.compare "lt" %i, %trips : (!i, !i) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^bb0(%i: !i, %old: !grid, %v: !grid):
    %mirrored = spmd.reverse %v dims [1] : (!grid) -> !grid
    %next = spmd.sub %mirrored, %old : (!grid, !grid) -> !grid
    %j = spmd.add %i, %one : (!i, !i) -> !i
    spmd.yield %j, %v, %next : !i, !grid, !grid
  } : (!i, !grid, !grid) -> (!i, !grid, !grid)
  return %last#2 : !grid
}
