// A fused [q | k | v] weight is cut by whole heads at load, if it is frozen.
// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not='over ['
// RUN: sed 's/, spmd.frozen//' %s | shardc-opt --spmd-insert-collectives | FileCheck %s --check-prefix=FIXED

// CHECK: %arg1: {{.*}} #spmd.sharding<[{}, 3*9{"tp"}*64]>
// FIXED: %arg1: {{.*}} #spmd.sharding<[{}, {"tp"}]>
// FIXED: over ["tp"]

spmd.mesh <["tp"=2]>

func.func @main(%x: tensor<1x576xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>},
                %w: tensor<576x1728xf32> {spmd.sharding = #spmd.sharding<[{}, {"tp"}]>, spmd.frozen})
    -> (tensor<1x9x64xf32> {spmd.sharding = #spmd.sharding<[{}, {"tp"}, {}]>}) {
  %qkv = spmd.einsum "mk,kn->mn" %x, %w : (tensor<1x576xf32>, tensor<576x1728xf32>) -> tensor<1x1728xf32>
  %q = spmd.slice %qkv start [0, 0] : (tensor<1x1728xf32>) -> tensor<1x576xf32>
  %k = spmd.slice %qkv start [0, 576] : (tensor<1x1728xf32>) -> tensor<1x576xf32>
  %qk = spmd.mul %q, %k : (tensor<1x576xf32>, tensor<1x576xf32>) -> tensor<1x576xf32>
  %heads = spmd.reshape %qk : (tensor<1x576xf32>) -> tensor<1x9x64xf32>
  %y = spmd.softmax %heads dim 2 : (tensor<1x9x64xf32>) -> tensor<1x9x64xf32>
  return %y : tensor<1x9x64xf32>
}
