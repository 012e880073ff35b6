// Splitting this matmul would be faster by the machine model, but nothing asks for it.
// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not='over ['

// CHECK: spmd.einsum {{.*}} sharded <[{}, {}]>

!t = tensor<4096x4096xf32>
#whole = #spmd.sharding<[{}, {}]>
spmd.mesh <["x"=4]>

func.func @main(%a: !t {spmd.sharding = #whole}) -> (!t {spmd.sharding = #whole}) {
  %y = spmd.einsum "mk,kn->mn" %a, %a : (!t, !t) -> !t
  return %y : !t
}
