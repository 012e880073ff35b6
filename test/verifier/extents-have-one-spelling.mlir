// RUN: shardc-opt %s --spmd-propagate | FileCheck %s

// CHECK: @main({{.*}}) -> (tensor<?xf32, #spmd.extent<[n*m*3]>>

spmd.mesh <["x"=2]>
spmd.size "n" from 1 to 9
spmd.size "m" from 1 to 6
!cube = tensor<3x?x?xf32, #spmd.extent<[3, m, n]>>
!flat = tensor<?xf32, #spmd.extent<[3*m*n]>>

func.func @main(%x: !cube) -> !flat {
  %y = spmd.reshape %x sharded <[{"x"}]> : (!cube) -> !flat
  return %y : !flat
}
