// RUN: shardc-opt %s --spmd-widen-partials | FileCheck %s

spmd.mesh <["x"=2]>
// CHECK: spmd.custom "total"(%arg0) {{.*}}sum{"x"}> : (tensor<64x4xf16>) -> tensor<4xf16>
func.func @main(%x: tensor<64x4xf16> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) -> tensor<4xf16> {
  %0 = spmd.custom "total"(%x) rule "ab->b linear(0)" : (tensor<64x4xf16>) -> tensor<4xf16>
  %1 = spmd.neg %0 : (tensor<4xf16>) -> tensor<4xf16>
  return %1 : tensor<4xf16>
}
