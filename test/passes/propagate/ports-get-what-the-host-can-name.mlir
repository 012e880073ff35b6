// RUN: sed 's/HOST//' %s | shardc-opt --spmd-propagate | FileCheck %s --check-prefix=NONE
// RUN: sed 's/HOST/spmd.host = "jax"/' %s | shardc-opt --spmd-propagate | FileCheck %s --check-prefix=JAX
// RUN: sed 's/HOST/spmd.host = "pytorch"/' %s | shardc-opt --spmd-propagate | FileCheck %s --check-prefix=TORCH
// RUN: sed 's/HOST/spmd.host = "xla"/' %s | not shardc-opt 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: spmd.host must be "jax" or "pytorch"

module attributes {HOST} {
spmd.mesh <["x"=2, "y"=2]>

// NONE: @uneven({{.*}}) -> {{.*}}<[{"x"}]>
// JAX: @uneven({{.*}}) -> {{.*}}<[{}]>
// TORCH: @uneven({{.*}}) -> {{.*}}<[{"x"}]>
func.func @uneven(%a: tensor<5xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) -> tensor<5xf32> {
  return %a : tensor<5xf32>
}

// NONE: @order({{.*}}) -> {{.*}}<[{"y", "x"}]>
// JAX: @order({{.*}}) -> {{.*}}<[{"y", "x"}]>
// TORCH: @order({{.*}}) -> {{.*}}<[{"x", "y"}]>
func.func @order(%a: tensor<4096xf32> {spmd.sharding = #spmd.sharding<[{"y", "x"}]>}) -> tensor<4096xf32> {
  return %a : tensor<4096xf32>
}

// NONE: @factors({{.*}}) -> {{.*}}<[3*4096{"x"}]>
// JAX: @factors({{.*}}) -> {{.*}}<[{"x"}]>
// TORCH: @factors({{.*}}) -> {{.*}}<[{"x", "y"}]>
func.func @factors(%a: tensor<3x4096xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) -> tensor<12288xf32> {
  %r = spmd.reshape %a : (tensor<3x4096xf32>) -> tensor<12288xf32>
  return %r : tensor<12288xf32>
}

// NONE: @gradient({{.*}}) -> {{.*}}<[{"x", "y"}, {}]>
// JAX: @gradient({{.*}}) -> {{.*}}<[{}, {}]>
// TORCH: @gradient({{.*}}) -> {{.*}}<[{"x", "y"}, {}]>
func.func @gradient(%a: tensor<8x512xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) -> tensor<512x512xf32> {
  %r = spmd.einsum "bd,bf->df" %a, %a : (tensor<8x512xf32>, tensor<8x512xf32>) -> tensor<512x512xf32>
  return %r : tensor<512x512xf32>
}
}
