// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s --implicit-check-not=sdy.

!x = tensor<4xf32>
!s = tensor<f32>
#rows = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
                           index_vector_dim = 1>
#whole = #sdy.sharding<@mesh, []>
module attributes {spmd.host = "jax"} {
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%x: !x, %at: tensor<4x1xi32>) -> !x {
  // CHECK: spmd.scatter
  %0 = "stablehlo.scatter"(%x, %at, %x) <{scatter_dimension_numbers = #rows}> ({
  ^bb0(%a: !s, %b: !s):
    %c = "sdy.sharding_constraint"(%a) <{sharding = #whole}> : (!s) -> !s
    %d = "stablehlo.add"(%c, %b) : (!s, !s) -> !s
    "stablehlo.return"(%d) : (!s) -> ()
  }) : (!x, tensor<4x1xi32>, !x) -> !x
  // CHECK: spmd.custom "stablehlo.scatter"
  %1 = "stablehlo.scatter"(%0, %at, %x) <{scatter_dimension_numbers = #rows}> ({
  ^bb0(%a: !s, %b: !s):
    %c = "sdy.sharding_constraint"(%a) <{sharding = #whole}> : (!s) -> !s
    %d = "stablehlo.power"(%c, %b) : (!s, !s) -> !s
    "stablehlo.return"(%d) : (!s) -> ()
  }) : (!x, tensor<4x1xi32>, !x) -> !x
  return %1 : !x
}
}
