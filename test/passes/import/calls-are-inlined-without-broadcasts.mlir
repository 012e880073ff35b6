// RUN: shardc-opt %s --spmd-import-stablehlo --mlir-print-debuginfo | FileCheck %s --implicit-check-not=spmd.broadcast --implicit-check-not=@scale

func.func @main(%x: tensor<4x6xf32>, %gain: tensor<4xf32>) -> tensor<4x6xf32> {
  // CHECK: %[[GAIN:.*]] = spmd.reshape %arg1 : (tensor<4xf32>) -> tensor<4x1xf32>
  %0 = "stablehlo.broadcast_in_dim"(%gain) <{broadcast_dimensions = array<i64: 0>}> : (tensor<4xf32>) -> tensor<4x6xf32>
  // CHECK: spmd.mul %arg0, %[[GAIN]] {{.*}} loc(#[[PLACE:.*]])
  %1 = func.call @scale(%x, %0) : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32> loc("model.py":2:5)
  return %1 : tensor<4x6xf32>
}

func.func private @scale(%x: tensor<4x6xf32>, %y: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %0 = "stablehlo.multiply"(%x, %y) : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32> loc("model.py":7:3)
  return %0 : tensor<4x6xf32>
}
// CHECK-DAG: #[[CALLEE:.*]] = loc("model.py":7:3)
// CHECK-DAG: #[[CALLER:.*]] = loc("model.py":2:5)
// CHECK: #[[PLACE]] = loc(callsite(#[[CALLEE]] at #[[CALLER]]))
