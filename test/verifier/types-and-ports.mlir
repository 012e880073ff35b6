// Types, variable sizes, and the attributes of arguments and results are checked.
// RUN: shardc-opt --split-input-file --verify-diagnostics %s

// expected-error @below {{unsupported element type}}
func.func @f(%a: tensor<4xf80>) {
  return
}

// -----

// expected-error @below {{values must be ranked tensors}}
func.func @f(%a: f32) {
  return
}

// -----

// expected-error @below {{a `?` dimension needs a #spmd.extent}}
func.func @f(%a: tensor<?xf32>) {
  return
}

// -----

// expected-error @below {{no spmd.size declares 'n'}}
func.func @f(%a: tensor<?xf32, #spmd.extent<[n]>>) {
  return
}

// -----

spmd.size "n" from 1 to 8
// expected-error @below {{does not fit its tensor type}}
func.func @f(%a: tensor<8xf32, #spmd.extent<[n]>>) {
  return
}

// -----

// expected-error @below {{needs 0 <= from <= to}}
spmd.size "n" from 9 to 8

// -----

// expected-error @below {{follows "m", which is not declared before it}}
spmd.size "n" from 1 to 8 follows "m"

// -----

spmd.size "m" from 1 to 8
// expected-error @below {{must have a range as wide as that of "m"}}
spmd.size "n" from 2 to 8 follows "m"

// -----

// expected-error @below {{two arguments are named "w"}}
func.func @f(%a: tensor<f32> {spmd.name = "w"}, %b: tensor<f32> {spmd.name = "w"}) {
  return
}

// -----

// expected-error @below {{needs a non-empty UTF-8 name without NUL}}
func.func @"f\00g"() {
  return
}

// -----

// expected-error @below {{spmd.name must be a non-empty UTF-8 string}}
func.func @f(%a: tensor<f32> {spmd.name = 3}) {
  return
}

// -----

// expected-error @below {{spmd.updates must be the number of an argument}}
func.func @f(%a: tensor<4xf32>) -> (tensor<4xf32> {spmd.updates = 1}) {
  return %a : tensor<4xf32>
}

// -----

// expected-error @below {{which is frozen or updated already}}
func.func @f(%a: tensor<4xf32> {spmd.frozen}) -> (tensor<4xf32> {spmd.updates = 0}) {
  return %a : tensor<4xf32>
}

// -----

// expected-error @below {{updates argument 1, which has another type}}
func.func @f(%a: tensor<4xf32>, %b: tensor<f32>) -> (tensor<4xf32> {spmd.updates = 1}) {
  return %a : tensor<4xf32>
}

// -----

spmd.size "n" from 1 to 8
// expected-error @below {{parameter "arg0" must have a fixed size}}
func.func @f(%a: tensor<?xf32, #spmd.extent<[n]>> {spmd.frozen}) {
  return
}

// -----

func.func @first(%a: tensor<4xf32> {spmd.frozen}) { return }
// expected-error @below {{parameter "arg0" has another type in an earlier function}}
func.func @f(%a: tensor<5xf32> {spmd.frozen}) {
  return
}

// -----

// expected-error @below {{argument 0: spmd.state is "zeros", "loaded" or "trained", on an argument that a result updates}}
func.func @unknown_start(%x: tensor<f32> {spmd.state = "ones"}) -> (tensor<f32> {spmd.updates = 0}) {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{spmd.aliases: "y" must be a new name for a parameter}}
module attributes {spmd.aliases = {y = "x"}} {
  func.func @alias_of_an_input(%x: tensor<f32> {spmd.name = "x"}) -> tensor<f32> {
    return %x : tensor<f32>
  }
}

// -----

// expected-error @below {{spmd.counters: "w" and its counter must be parameters}}
module attributes {spmd.counters = {w = "step"}} {
  func.func @no_counter(%w: tensor<f32> {spmd.name = "w", spmd.frozen}) -> tensor<f32> {
    return %w : tensor<f32>
  }
}
