// The same annotations give another plan when there are few tokens.
// RUN: sed s/TOKENS/8192/g %s | shardc-opt --spmd-insert-collectives | FileCheck %s --check-prefix=MANY --implicit-check-not='over ['
// RUN: sed s/TOKENS/8/g %s | shardc-opt --spmd-insert-collectives | FileCheck %s --check-prefix=FEW --implicit-check-not='over ['

// On a link with 0.1 s of latency, one launch beats two.
// RUN: sed s/TOKENS/8/g %s | shardc-opt --link dp=100000,4 --spmd-insert-collectives | FileCheck %s --check-prefix=MANY --implicit-check-not='over ['

// MANY: spmd.all_gather %arg1 over ["dp"]
// FEW: spmd.all_gather %arg0 over ["dp"]
// FEW: spmd.all_to_all {{.*}} over ["dp"]

!x = tensor<TOKENSx1024xf32>
!w = tensor<1024x1024xf32>
#rows = #spmd.sharding<[{"dp"}, {}]>
spmd.mesh <["dp"=4]>

func.func @main(%x: !x {spmd.sharding = #rows}, %w: !w {spmd.sharding = #spmd.sharding<[{}, {"dp"}]>})
    -> (!x {spmd.sharding = #rows}) {
  %y = spmd.einsum "mk,kn->mn" %x, %w : (!x, !w) -> !x
  return %y : !x
}
