// RUN: shardc-opt %s --spmd-export-stablehlo --mlir-print-debuginfo | FileCheck %s

// The dots differ only in their precision, and the transpose makes simplification rebuild each.
// CHECK: stablehlo.dot_general{{.*}}precision DEFAULT>, {{.*}}precision DEFAULT>{{.*}} loc([[FAST:#loc[0-9]*]])
// CHECK: stablehlo.dot_general{{.*}}precision HIGH>, {{.*}}precision HIGH>
// CHECK: stablehlo.dot_general{{.*}}precision HIGHEST>, {{.*}}precision HIGHEST>
// CHECK-NOT: stablehlo.dot_general
// CHECK: [[FAST]] = loc("model.py":7:3)
!m = tensor<8x8xf32>
#dims = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>
#default = #stablehlo<precision DEFAULT>
func.func @main(%x: !m, %y: !m) -> (!m, !m, !m, !m) {
  %t = "stablehlo.transpose"(%y) {permutation = array<i64: 1, 0>} : (!m) -> !m
  %fast = "stablehlo.dot_general"(%x, %t) {dot_dimension_numbers = #dims} : (!m, !m) -> !m
      loc("model.py":7:3)
  %high = "stablehlo.dot_general"(%x, %t) {dot_dimension_numbers = #dims,
      precision_config = [#default, #stablehlo<precision HIGH>]} : (!m, !m) -> !m
  %exact = "stablehlo.dot_general"(%x, %t) {dot_dimension_numbers = #dims,
      precision_config = [#stablehlo<precision HIGHEST>, #default]} : (!m, !m) -> !m
  // An algorithm is exact too, so this one merges with the last.
  %chosen = "stablehlo.dot_general"(%x, %t) {dot_dimension_numbers = #dims,
      algorithm = #stablehlo.dot_algorithm<lhs_precision_type = f32>} : (!m, !m) -> !m
  return %fast, %high, %exact, %chosen : !m, !m, !m, !m
}
