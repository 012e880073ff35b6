// RUN: shardc-opt %s --target=cuda --spmd-export-stablehlo | FileCheck %s
// RUN: shardc-opt %s --spmd-export-stablehlo | not grep optimization_barrier

// CHECK: %[[KEPT:.*]] = "stablehlo.dot_general"(%arg0, %arg0)
// CHECK-NEXT: %[[WHOLE:.*]] = "stablehlo.optimization_barrier"(%[[KEPT]])
// CHECK-NEXT: "stablehlo.dot_general"(%[[WHOLE]], %arg0)
// CHECK-NOT: optimization_barrier
// CHECK: "stablehlo.add"(%{{.*}}, %[[WHOLE]])
!m = tensor<8x8xf32>
module attributes {spmd.stage = "localized"} {
spmd.mesh <["x"=2]>
func.func @main(%x: !m {spmd.extent = #spmd.extent<[8, 8]>})
    -> (!m {spmd.extent = #spmd.extent<[8, 8]>}) {
  %kept = spmd.einsum "mk,kn->mn" %x, %x : (!m, !m) -> !m
  %0 = spmd.einsum "mk,kn->mn" %kept, %x : (!m, !m) -> !m
  %1 = spmd.einsum "mk,kn->mn" %0, %x : (!m, !m) -> !m
  %2 = spmd.einsum "mk,kn->mn" %1, %0 : (!m, !m) -> !m
  %3 = spmd.einsum "mk,kn->mn" %2, %x : (!m, !m) -> !m
  %4 = spmd.einsum "mk,kn->mn" %3, %x : (!m, !m) -> !m
  %5 = spmd.einsum "mk,kn->mn" %4, %x : (!m, !m) -> !m
  %6 = spmd.einsum "mk,kn->mn" %5, %x : (!m, !m) -> !m
  %7 = spmd.einsum "mk,kn->mn" %6, %x : (!m, !m) -> !m
  %y = spmd.add %7, %kept : (!m, !m) -> !m
  return %y : !m
}
}
