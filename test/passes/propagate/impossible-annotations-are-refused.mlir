// RUN: shardc-opt %s --spmd-propagate --split-input-file --verify-diagnostics

spmd.mesh <["x"=2]>
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{no such reduction is pending here}}
  %y = spmd.exp %a sharded <[{}], product{"x"}> : (tensor<8xf32>) -> tensor<8xf32>
  %z = spmd.exp %y : (tensor<8xf32>) -> tensor<8xf32>
  return %z : tensor<8xf32>
}

// -----

spmd.mesh <["x"=2]>
func.func @first(%w: tensor<8xf32> {spmd.name = "w", spmd.frozen, spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  return
}
// expected-error @+1 {{parameter "w" is sharded both}}
func.func @second(%w: tensor<8xf32> {spmd.name = "w", spmd.frozen, spmd.sharding = #spmd.sharding<[{}]>}) {
  return
}

// -----

func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{'other.op' has no sharding rule}}
  %y = "other.op"(%a) : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
