// RUN: shardc-opt %s --verify-diagnostics

!x = tensor<8xf32>
!any = tensor<?xf32, #spmd.extent<[n]>>
module attributes {spmd.stage = "collectives"} {
  spmd.mesh <["x"=2]>
  spmd.size "n" from 1 to 64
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
  func.func @variable(%x: !any {spmd.sharding = #spmd.sharding<[{"x"}]>}, %zero: tensor<f32>) {
    %halo = spmd.halo %x over ["x"] sharded <[{"x"}]> {halos = [array<i64: 0, 1, 0, 1, 1, 1, 1, 1, 0, 0>]} : (!any) -> tensor<2xf32>
    // expected-error @+1 {{has no halo that takes operand 0 to its result}}
    %strided = spmd.halo %x over ["x"] sharded <[{"x"}]> {halos = [array<i64: 0, 1, 0, 1, 2, 1, 1, 1, 0, 0>]} : (!any) -> tensor<2xf32>
    %fits = spmd.variable_splice %zero, %x, %halo, %zero dim 0 low 1 sharded <[{"x"}]> : (tensor<f32>, !any, tensor<2xf32>, tensor<f32>) -> !any
    // expected-error @+1 {{has a halo or a margin that does not fit its shift}}
    %too_far = spmd.variable_splice %zero, %x, %halo, %zero dim 0 low 2 sharded <[{"x"}]> : (tensor<f32>, !any, tensor<2xf32>, tensor<f32>) -> !any
    return
  }
}
