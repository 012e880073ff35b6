// RUN: shardc-opt %s | FileCheck %s --implicit-check-not='loc('
// RUN: shardc-opt %s --spmd-propagate -mlir-print-debuginfo | FileCheck %s --check-prefix=WITH

// CHECK: spmd.exp
// WITH: spmd.exp {{.*}} loc([[PLACE:#loc[0-9]*]])
// WITH: [[PLACE]] = loc("{{.*}}prints-locations-on-request.mlir":[[@LINE+2]]:8)
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = spmd.exp %x : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
