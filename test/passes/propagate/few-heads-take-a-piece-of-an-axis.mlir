// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not='over ['

// CHECK: spmd.reshape {{.*}} sharded <[{}, {"tp":(1)2}, {"tp":(2)4}, {}]>

spmd.mesh <["tp"=8]>

func.func @main(%q: tensor<512x512xf32> {spmd.sharding = #spmd.sharding<[{}, {"tp"}]>}) -> tensor<512x2x4x64xf32> {
  %groups = spmd.reshape %q : (tensor<512x512xf32>) -> tensor<512x2x4x64xf32>
  return %groups : tensor<512x2x4x64xf32>
}
