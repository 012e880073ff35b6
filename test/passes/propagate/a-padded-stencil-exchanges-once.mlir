// The 4094 inner rows would be sharded otherwise than the 4096, and be sent back after the sum.
// RUN: shardc-opt %s --spmd-fuse | FileCheck %s --implicit-check-not=spmd.halo --implicit-check-not=spmd.kernel
// RUN: shardc check %s

// CHECK: spmd.halo
// CHECK: spmd.kernel

!grid = tensor<4096x16xf32>
!inner = tensor<4094x16xf32>
#rows = #spmd.sharding<[{"x"}, {}]>
spmd.mesh <["x"=4]>

func.func @main(%u: !grid {spmd.sharding = #rows}) -> (!grid {spmd.sharding = #rows}) {
  %above = spmd.slice %u start [0, 0] : (!grid) -> !inner
  %below = spmd.slice %u start [2, 0] : (!grid) -> !inner
  %slope = spmd.sub %below, %above : (!inner, !inner) -> !inner
  %edge = spmd.constant dense<7.0> : tensor<f32>
  %y = spmd.pad %slope, %edge low [1, 0] high [1, 0] : (!inner, tensor<f32>) -> !grid
  return %y : !grid
}
