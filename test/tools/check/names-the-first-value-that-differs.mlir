// Two ranks add in another order than one, which a tolerance below rounding brings out.

// RUN: shardc check %s
// RUN: not shardc check %s --tolerance 1e-12 2>&1 | FileCheck %s

spmd.mesh <["x"=2]>
!a = tensor<64x4099xf32>
!b = tensor<4099x64xf32>
!c = tensor<64x64xf32>

// CHECK: DIFFERS {{.*}} result0
func.func @main(%a: !a {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
                %b: !b {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) -> !c {
  %same = spmd.abs %a : (!a) -> !a
  // CHECK: .mlir:[[@LINE+1]]:8: error: the 64 x 64 x f32 of spmd.einsum is the first value that differs: [{{.*}}] is {{.*}} on 2 ranks and {{.*}} on one
  %c = spmd.einsum "mk,kn->mn" %same, %b : (!a, !b) -> !c
  %later = spmd.sin %c : (!c) -> !c
  return %later : !c
}
