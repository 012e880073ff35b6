// RUN: shardc-opt %s --verify-diagnostics

!x = tensor<8xf32>
module attributes {spmd.stage = "collectives"} {
  spmd.mesh <["x"=2]>
  func.func @main(%x: !x {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
    %fits = spmd.halo %x over ["x"] sharded <[{"x"}]> {halos = [array<i64: 0, 1, 8, 1, 1, 1, 1, 1, 0, 0>]} : (!x) -> tensor<2xf32>
    // expected-error @+1 {{has no halo that takes operand 0 to its result}}
    %too_wide = spmd.halo %x over ["x"] sharded <[{"x"}]> {halos = [array<i64: 0, 1, 8, 1, 1, 1, 1, 2, 0, 0>]} : (!x) -> tensor<2xf32>
    // expected-error @+1 {{has no halo that takes operand 0 to its result}}
    %cut_short = spmd.halo %x over ["x"] sharded <[{"x"}]> {halos = [array<i64: 0, 1, 8>]} : (!x) -> tensor<2xf32>
    %zero = spmd.constant dense<0.0> : tensor<f32>
    %table = spmd.constant dense<[[[0, 4, 0]], [[0, 4, 1]]]> : tensor<2x1x3xi64>
    // expected-error @+1 {{has a source whose runs do not fit it and the result}}
    %past_the_end = spmd.splice %zero, %table, %x dim 0 periods [1] steps [1] sharded <[{"x"}]> : (tensor<f32>, tensor<2x1x3xi64>, !x) -> !x
    return
  }
}
