// RUN: %check-cuda %s
// NCCL alone would lose each 1 that it adds to 256, and would drop the NaN from the maximum. The
// results are integers, so that they must be exact.
spmd.mesh <["x"=3]>

!terms = tensor<3x6xf32>
!narrow = tensor<3x6xbf16>
!flags = tensor<3x6xi1>
#rows = #spmd.sharding<[{"x"}, {}]>

func.func @main(%noise: !terms {spmd.sharding = #rows}) -> (tensor<6xi32>, tensor<6xi32>, tensor<6xi1>) {
  %row = spmd.iota dim 0 : () -> tensor<3x6xi32>
  %zero = spmd.constant dense<0> : tensor<i32>
  %is_first = spmd.compare "eq" %row, %zero : (tensor<3x6xi32>, tensor<i32>) -> !flags
  %is_number = spmd.compare "eq" %noise, %noise : (!terms, !terms) -> !flags
  %ones = spmd.cast %is_number : (!flags) -> !narrow
  %large = spmd.constant dense<256.0> : tensor<bf16>
  %terms = spmd.where %is_first, %large, %ones : (!flags, tensor<bf16>, !narrow) -> !narrow
  %pending = spmd.reduce "sum" %terms dims [0] sharded <[{}], sum{"x"}> : (!narrow) -> tensor<6xbf16>
  %whole = spmd.constraint %pending sharded <[{}]> : (tensor<6xbf16>) -> tensor<6xbf16>
  %0 = spmd.cast %whole : (tensor<6xbf16>) -> tensor<6xi32>
  %negated = spmd.neg %terms : (!narrow) -> !narrow
  %other = spmd.reduce "sum" %negated dims [0] sharded <[{}], sum{"x"}> : (!narrow) -> tensor<6xbf16>
  %scattered = spmd.constraint %other sharded <[{"x"}]> : (tensor<6xbf16>) -> tensor<6xbf16>
  %1 = spmd.cast %scattered : (tensor<6xbf16>) -> tensor<6xi32>

  %nan = spmd.constant dense<0x7FC00000> : tensor<f32>
  %with_nan = spmd.where %is_first, %nan, %noise : (!flags, tensor<f32>, !terms) -> !terms
  %max = spmd.reduce "max" %with_nan dims [0] : (!terms) -> tensor<6xf32>
  %2 = spmd.compare "ne" %max, %max : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xi1>
  return %0, %1, %2 : tensor<6xi32>, tensor<6xi32>, tensor<6xi1>
}
