// RUN: shardc-opt %s --split-input-file --verify-diagnostics

spmd.mesh <["x"=2]>
// expected-error @+1 {{unknown axis "y"; the mesh is ["x"=2]}}
func.func @unknown_axis(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[{"y"}]>}) {
  return
}

// -----

// expected-error @+1 {{unknown axis "x"; the mesh is []}}
func.func @no_mesh(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  return
}

// -----

spmd.mesh <["x"=2]>
func.func @too_few_dimensions(%a: tensor<8x8xf32>) {
  // expected-error @+1 {{too few dimensions for a tensor of rank 2}}
  %b = spmd.exp %a sharded <[{"x"}]> : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

spmd.mesh <["x"=2]>
// expected-error @+1 {{too many dimensions for a tensor of rank 1}}
func.func @too_many_dimensions(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  return
}

// -----

spmd.mesh <["x"=2]>
// expected-error @+1 {{axis "x" is used twice}}
func.func @axis_twice(%a: tensor<8x8xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {"x"}]>}) {
  return
}

// -----

spmd.mesh <["x"=4]>
func.func @piece_and_whole(%a: tensor<8xf32>) {
  // expected-error @+1 {{axis "x" is used twice}}
  %b = spmd.neg %a sharded <[{"x":(1)2}], sum{"x"}> : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

spmd.mesh <["x"=2]>
// expected-error @+1 {{factors multiply to 12, but the dimension has size 8}}
func.func @wrong_factors(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[3*4{"x"}]>}) {
  return
}

// -----

spmd.mesh <["x"=2]>
// expected-error @+1 {{expected an axis name in quotes before 'x}]'}}
func.func @unquoted(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[{x}]>}) {
  return
}

// -----

// expected-error @+1 {{axis "x" is declared twice}}
spmd.mesh <["x"=2, "x"=2]>
