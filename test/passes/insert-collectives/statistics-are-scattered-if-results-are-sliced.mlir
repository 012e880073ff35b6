// The keys are sharded, and each rank keeps only its own heads of the output.
// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not=all_reduce --implicit-check-not=all_gather
// RUN: shardc check %s

// CHECK: spmd.attention_stats
// CHECK: spmd.reduce_scatter {{.*}} sharded <[{"x"}, {}, {}]>

!q = tensor<6x2x16xf32>
!cache = tensor<6x512x16xf32>
#keys = #spmd.sharding<[{}, {"x"}, {}]>
spmd.mesh <["x"=4]>

func.func @main(%q: !q {spmd.sharding = #spmd.sharding<[{}, {}, {}]>},
                %k: !cache {spmd.sharding = #keys}, %v: !cache {spmd.sharding = #keys})
    -> (!q {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>}) {
  %output, %lse = spmd.attention "hsd,htd,hte->hse" %q, %k, %v scale 0.25
      : (!q, !cache, !cache) -> (!q, tensor<6x2x2xf32>)
  return %output : !q
}
