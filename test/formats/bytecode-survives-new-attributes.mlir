// The first release wrote softmax.mlirbc, before its ops had `keeps_infinity`.
// RUN: shardc-opt %S/Inputs/version-1/softmax.mlirbc | FileCheck %s --check-prefix=STORED
// STORED: spmd.softmax %arg0 dim 1 sharded <[{"x"}, {}]> :
// STORED-NEXT: spmd.log_softmax %0 dim 0 :
// STORED-NEXT: spmd.softmax_stats %1 dim 1 :
// STORED-NEXT: spmd.softmax_finish %1, %2 dim 1 {log} :

// RUN: shardc-opt %s --emit-bytecode | shardc-opt - | FileCheck %s
// CHECK: dim 1 sharded <[{"x"}, {}]> {keeps_infinity} :
// CHECK: scale 5.000000e-01 causal "st" {fill = -2.000000e+00 : f32} :
spmd.mesh <["x"=2]>
func.func @main(%x: tensor<2x4xf32>) {
  spmd.softmax %x dim 1 sharded <[{"x"}, {}]> {keeps_infinity}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
  spmd.attention "sd,td,te->se" %x, %x, %x scale 0.5 causal "st" {fill = -2.0 : f32}
      : (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2xf32>)
  return
}
