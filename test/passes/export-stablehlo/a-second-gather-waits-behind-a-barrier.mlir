// RUN: shardc-opt %s --spmd-export-stablehlo | FileCheck %s

// CHECK: %[[WHOLE:.*]] = "stablehlo.all_gather"(%arg0)
// CHECK: %[[PRODUCT:.*]] = "stablehlo.dot_general"(%arg1, %[[WHOLE]])
// CHECK: %[[LATER:.*]]:2 = "stablehlo.optimization_barrier"(%arg0, %[[PRODUCT]])
// CHECK: "stablehlo.all_gather"(%[[LATER]]#0)
!m = tensor<8x8xf32>
!share = tensor<4x8xf32>
module attributes {spmd.stage = "localized"} {
spmd.mesh <["x"=2]>
func.func @main(%w: !share {spmd.extent = #spmd.extent<[8{"x"}, 8]>},
                %x: !m {spmd.extent = #spmd.extent<[8, 8]>})
    -> (!m {spmd.extent = #spmd.extent<[8, 8]>}) {
  %first = spmd.group_all_gather %w over <{"x"}> : (!share) -> !m
  %y = spmd.einsum "mk,kn->mn" %x, %first : (!m, !m) -> !m
  %second = spmd.group_all_gather %w over <{"x"}> : (!share) -> !m
  %z = spmd.einsum "mn,kn->mk" %y, %second : (!m, !m) -> !m
  return %z : !m
}
}
