// RUN: shardc-opt %s --spmd-import-stablehlo --split-input-file --verify-diagnostics

func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{has 1 operands, but needs 2}}
  %0 = "stablehlo.add"(%x) : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>) -> tensor<6x4xf32> {
  // expected-error @below {{has an operand of 4 x 6 x f32, where 6 x 4 x f32 is needed}}
  %0 = "stablehlo.negate"(%x) : (tensor<4x6xf32>) -> tensor<6x4xf32>
  return %0 : tensor<6x4xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{has a missing or malformed `permutation`}}
  %0 = "stablehlo.transpose"(%x) : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{names dimension 0 a second time in `permutation`}}
  %0 = "stablehlo.transpose"(%x) <{permutation = array<i64: 0, 0>}> : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>) -> tensor<25xf32> {
  // expected-error @below {{changes the number of elements}}
  %0 = "stablehlo.reshape"(%x) : (tensor<4x6xf32>) -> tensor<25xf32>
  return %0 : tensor<25xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{reaches outside dimension 1}}
  %0 = "stablehlo.slice"(%x) <{start_indices = array<i64: 0, 1>, limit_indices = array<i64: 4, 7>, strides = array<i64: 1, 1>}> : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{has contracting dimensions that differ between its operands}}
  %0 = "stablehlo.dot_general"(%x, %x) <{dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}> : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>, %at: tensor<4xi32>) -> tensor<4x6xf32> {
  // expected-error @below {{has `dimension_numbers` that do not fit its shapes}}
  %0 = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 6>}> : (tensor<4x6xf32>, tensor<4xi32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{has a missing or malformed `dimension_numbers`}}
  %0 = "stablehlo.convolution"(%x, %x) <{dimension_numbers = #stablehlo.conv<[b, b]x[i, o]->[b, f]>}> : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

func.func @main(%x: tensor<4x6xf32>) {
  // expected-error @below {{unsupported type tensor<4x6xf80>}}
  %0 = "stablehlo.convert"(%x) : (tensor<4x6xf32>) -> tensor<4x6xf80>
  return
}

// -----

func.func @main(%shape: tensor<2xi32>) {
  // expected-error @below {{has a size that shardc cannot derive from the sizes of the arguments}}
  %0 = "stablehlo.dynamic_iota"(%shape) <{iota_dimension = 0 : i64}> : (tensor<2xi32>) -> tensor<?x6xf32>
  return
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{a sharding names the mesh @other, which the module lacks}}
  %0 = "sdy.sharding_constraint"(%x) <{sharding = #sdy.sharding<@other, [{}, {}]>}> : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{unknown axis "y"}}
  %0 = "sdy.sharding_constraint"(%x) <{sharding = #sdy.sharding<@mesh, [{"y"}, {}]>}> : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  // expected-error @below {{calls @main recursively}}
  %0 = func.call @main(%x) : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=2]>, sym_name = "mesh"}> : () -> ()
"sdy.mesh"() <{mesh = #sdy.mesh<["y"=3]>, sym_name = "other"}> : () -> ()
func.func @main(%x: tensor<6xf32> {sdy.sharding = #sdy.sharding<@other, [{"y"}]>}) {
  // expected-error @below {{the meshes ["y"=3] and ["x"=2] cannot share their ranks}}
  %0 = "sdy.reshard"(%x) <{sharding = #sdy.sharding<@mesh, [{"x"}]>}> : (tensor<6xf32>) -> tensor<6xf32>
  return
}
