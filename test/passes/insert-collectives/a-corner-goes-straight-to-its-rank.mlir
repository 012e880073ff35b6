// A diagonal shift by a whole shard sends it once, and not along one axis after the other.
// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not='over ['
// RUN: shardc-opt %s --spmd-localize | FileCheck %s --check-prefix=LOCAL --implicit-check-not=spmd.group_

// CHECK: spmd.halo %arg0 over ["x", "y"]
// LOCAL: spmd.group_permute %arg0 over <{"x", "y"}> sources [-1, -1, -1, -1, -1, 0, 1, 2]
!u = tensor<512x512xf32>
spmd.mesh <["x"=2, "y"=4]>
func.func @main(%u: !u {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>})
    -> (!u {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>}) {
  %zero = spmd.constant dense<0.0> : tensor<f32>
  %r = spmd.pad %u, %zero low [256, 128] high [-256, -128] : (!u, tensor<f32>) -> !u
  return %r : !u
}
