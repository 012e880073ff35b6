// RUN: shardc-opt %s --spmd-import-stablehlo --verify-diagnostics --split-input-file

!x = tensor<4xf32>
func.func @main(%x: !x, %token: !stablehlo.token) {
  // expected-error @below {{@log is not supported: it has a side effect}}
  "stablehlo.custom_call"(%x) <{call_target_name = "log", has_side_effect = true}> : (!x) -> ()
  // expected-error @below {{stablehlo.infeed is not supported: it has a side effect}}
  %0 = "stablehlo.infeed"(%token) : (!stablehlo.token) -> !x
  // expected-error @below {{it is a collective that shardc lacks}}
  %1 = "stablehlo.cross-replica-sum"(%x) : (!x) -> !x
  return
}

// -----

module attributes {spmd.rules = {tpu_custom_call = "a->a"}} {
func.func @main(%x: tensor<4xf32>) {
  // expected-error @below {{tpu_custom_call can have no sharding rule: its kernel was compiled for a grid}}
  %0 = "stablehlo.custom_call"(%x) <{call_target_name = "tpu_custom_call"}> : (tensor<4xf32>) -> tensor<4xf32>
  return
}
}
