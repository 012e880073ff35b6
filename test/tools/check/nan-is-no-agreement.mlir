// RUN: not shardc check %s 2>&1 | FileCheck %s
// RUN: shardc check %s --equal-nan

spmd.mesh <["x"=2]>
!t = tensor<8xf32>

func.func @main(%x: !t {spmd.sharding = #spmd.sharding<[{"x"}]>}) -> !t {
  %size = spmd.abs %x : (!t) -> !t
  %negative = spmd.neg %size : (!t) -> !t
  // CHECK: .mlir:[[@LINE+1]]:11: error: the 8 x f32 of spmd.sqrt is the first value to hold NaN
  %root = spmd.sqrt %negative : (!t) -> !t
  %y = spmd.add %root, %x : (!t, !t) -> !t
  return %y : !t
}
