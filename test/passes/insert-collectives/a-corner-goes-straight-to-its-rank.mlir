// Reversing two sharded dimensions sends each shard once, and not along one axis after the other.
// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not='over ['
// RUN: shardc-opt %s --spmd-localize | FileCheck %s --check-prefix=LOCAL --implicit-check-not=spmd.group_

// CHECK: spmd.halo %arg0 over ["x", "y"]
// LOCAL: spmd.group_permute %arg0 over <{"x", "y"}> sources [7, 6, 5, 4, 3, 2, 1, 0]
!u = tensor<512x512xf32>
spmd.mesh <["x"=2, "y"=4]>
func.func @main(%u: !u {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>})
    -> (!u {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>}) {
  %r = spmd.reverse %u dims [0, 1] : (!u) -> !u
  return %r : !u
}
