// RUN: shardc-opt %s --split-input-file --verify-diagnostics --spmd-simplify --spmd-partition

spmd.mesh <["x"=4]>
func.func @main(%a: tensor<6xf32>) {
  // expected-error @+1 {{cannot split dimension 0 of <[{"x"}]>, of size 6, into 4 equal shards}}
  spmd.manual (%a) from <[{"x"}]> over <{"x"}> {
  ^bb0(%own: tensor<2xf32>):
    spmd.yield
  } : (tensor<6xf32>) -> ()
  return
}

// -----

!v = tensor<4xf32>
spmd.mesh <["x"=2, "y"=2]>
func.func @main(%a: !v) -> !v {
  %0 = spmd.manual () over <{"x"}> {
    // expected-error @+1 {{works over "y", which is not manual here}}
    %sum = spmd.group_all_reduce "sum" %a over <{"y"}> : (!v) -> !v
    spmd.yield %sum : !v
  } sharded <[{}]> : () -> !v
  return %0 : !v
}

// -----

!v = tensor<4xf32>
spmd.mesh <["x"=2]>
func.func @main(%a: !v) -> !v {
  %0 = spmd.manual () over <{"x"}> {
    // expected-error @+1 {{shards over "x", which is manual here}}
    %sine = spmd.sin %a sharded <[{"x"}]> : (!v) -> !v
    spmd.yield %sine : !v
  } sharded <[{}]> : () -> !v
  return %0 : !v
}

// -----

!v = tensor<4xf32>
spmd.mesh <["x"=2]>
func.func @main(%a: !v) -> !v {
  // expected-error @+1 {{result 0 is local along "x" outside an spmd.manual over that axis}}
  %sum = spmd.group_all_reduce "sum" %a over <{"x"}> : (!v) -> !v
  return %sum : !v
}

// -----

!v = tensor<4xf32>
spmd.mesh <["x"=2]>
func.func @main(%a: !v) -> tensor<8xf32> {
  %0 = spmd.manual () over <{"x"}> {
    %rank = spmd.rank : () -> tensor<i64>
    %index = spmd.cast %rank : (tensor<i64>) -> tensor<i32>
    %chosen = spmd.case %index {
      // expected-error @+1 {{runs over "x" inside a branch whose condition may differ along that axis}}
      %sum = spmd.group_all_reduce "sum" %a over <{"x"}> : (!v) -> !v
      spmd.yield %sum : !v
    }, {
      spmd.yield %a : !v
    } : (tensor<i32>) -> !v
    spmd.yield %chosen : !v
  } sharded <[{"x"}]> : () -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
