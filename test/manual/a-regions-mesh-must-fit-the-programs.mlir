// RUN: shardc-opt %s --spmd-import-stablehlo --split-input-file --verify-diagnostics

#x = #sdy.sharding_per_value<[<mesh<["x"=4, "y"=2]>, [{"x"}]>]>
#a = #sdy.sharding_per_value<[<mesh<["a"=2, "b"=4]>, [{"a"}]>]>
func.func @main(%whole: tensor<8xf32>) {
  "sdy.manual_computation"(%whole) <{in_shardings = #x, manual_axes = #sdy<manual_axes{"x"}>,
      out_shardings = #sdy.sharding_per_value<[]>}> ({
  ^bb0(%own: tensor<2xf32>):
    "sdy.return"() : () -> ()
  }) : (tensor<8xf32>) -> ()
  // expected-error @+1 {{is manual along {"a"} of the mesh ["a"=2, "b"=4], which are no whole axes}}
  "sdy.manual_computation"(%whole) <{in_shardings = #a, manual_axes = #sdy<manual_axes{"a"}>,
      out_shardings = #sdy.sharding_per_value<[]>}> ({
  ^bb0(%own: tensor<4xf32>):
    "sdy.return"() : () -> ()
  }) : (tensor<8xf32>) -> ()
  return
}

// -----

// An empty region names no mesh, and needs none.
func.func @main() {
  "sdy.manual_computation"() <{in_shardings = #sdy.sharding_per_value<[]>,
      manual_axes = #sdy<manual_axes{"x"}>, out_shardings = #sdy.sharding_per_value<[]>}> ({
    "sdy.return"() : () -> ()
  }) : () -> ()
  return
}
