// RUN: shardc-opt %s --spmd-partition --split-input-file --verify-diagnostics

module attributes {spmd.stage = "collectives"} {
  spmd.mesh <["x"=2]>
  func.func @main(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[{}], sum{"x"}>}) {
    // expected-error @+1 {{has shardings that its rule, a->a, does not allow}}
    %y = spmd.exp %a sharded <[{}], sum{"x"}> : (tensor<8xf32>) -> tensor<8xf32>
    return
  }
}

// -----

module attributes {spmd.stage = "collectives"} {
  spmd.mesh <["x"=2]>
  func.func @main(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
    // expected-error @+1 {{still needs --spmd-insert-collectives}}
    %y = spmd.softmax %a dim 0 sharded <[{"x"}]> : (tensor<8xf32>) -> tensor<8xf32>
    return
  }
}
