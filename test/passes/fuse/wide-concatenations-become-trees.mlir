// RUN: shardc-opt %s --spmd-fuse | FileCheck %s

!piece = tensor<4xf32, #spmd.extent<[8{"x"}]>>
!all = tensor<40xf32, #spmd.extent<[10*8{"x"}]>>

module attributes {spmd.stage = "partitioned"} {
  spmd.mesh <["x"=2]>

  // CHECK: spmd.concatenate %{{[a-z0-9]+}}, %{{[a-z0-9]+}} dim 0 {{.*}} -> tensor<8xf32, #spmd.extent<[2*8{"x"}]>>
  // CHECK: spmd.concatenate {{(%[a-z0-9]+, ){7}%[a-z0-9]+ }}dim 0
  func.func @main(%a: !piece, %b: !piece) -> !all {
    %r = spmd.concatenate %a, %b, %a, %a, %b, %b, %a, %b, %b, %a dim 0 : (!piece, !piece, !piece, !piece, !piece, !piece, !piece, !piece, !piece, !piece) -> !all
    return %r : !all
  }
}
