// RUN: shardc-opt %s --spmd-localize | FileCheck %s --implicit-check-not=spmd.group_

// A rank needs parts of 48 or 49 blocks. They are shifted so that they nest, and then gathered.
// CHECK-COUNT-2: spmd.group_permute
// CHECK: spmd.group_all_gather {{.*}} (tensor<43xf32>) -> tensor<2064xf32>

!v = tensor<4096xf32>
spmd.mesh <["x"=96]>
func.func @main(%a: !v {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (!v {spmd.sharding = #spmd.sharding<[{"x":(48)2}]>}) {
  return %a : !v
}
