// Meshes and shardings say what is wrong with them.
// RUN: shardc-opt --split-input-file --verify-diagnostics %s

// expected-error @below {{axis "x" is declared twice}}
spmd.mesh <["x"=2, "x"=2]>

// -----

// expected-error @below {{0 is not a number from 1 to}}
spmd.mesh <["x"=0]>

// -----

spmd.mesh <["x"=2]>
// expected-error @below {{is the module's second mesh}}
spmd.mesh <["y"=2]>

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{unknown axis "z"; the mesh is ["x"=4, "y"=2]}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{"z"}, {}]>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{axis "x" is used twice}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {"x"}]>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{axis "x" is used twice}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}], sum{"x":(2)2}>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{"x":(1)3 is not a piece of an axis of size 4}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{"x":(1)3}, {}]>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{expected an axis name in quotes}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{x}, {}]>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{before ', "x"}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{?, "x"}, {}]>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{too few dimensions for a tensor of rank 2}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{too many dimensions for a tensor of rank 2}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{}, {}, {}]>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{factors multiply to 4, but the dimension has size 6}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{}, 2*2{"y"}]>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{'mean' is not a reduction}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{}, {}], mean{"x"}>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{only one reduction can be pending}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{}, {}], sum{"x"}, max{"y"}>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{'sum' cannot be pending on a tensor of this type and shape}}
func.func @f(%a: tensor<4xi1> {spmd.sharding = #spmd.sharding<[{}], sum{"x"}>}) { return }

// -----

spmd.mesh <["x"=4, "y"=2]>
// expected-error @below {{'moments' cannot be pending}}
func.func @f(%a: tensor<4x6xf32> {spmd.sharding = #spmd.sharding<[{}, {}], moments{"x"}>}) { return }
