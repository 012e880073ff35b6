// Over a slow link, the ranks gather the small operand and each repeats the whole product. Over a
// fast one they share the work, and gather the large result.

// RUN: shardc explain %s --link x=1,0.001 | FileCheck %s -DTENSOR=512x64xf32
// RUN: shardc explain %s --link x=1,100000 | FileCheck %s -DTENSOR=512x4096xf32

// CHECK: all_gather x {{.*}} [[TENSOR]]
// CHECK: in 1 collective,

spmd.mesh <["x"=2]>
!a = tensor<512x64xf32>
!b = tensor<64x4096xf32>
!c = tensor<512x4096xf32>
#whole = #spmd.sharding<[{}, {}]>

func.func @main(%a: !a {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
                %b: !b {spmd.sharding = #whole}) -> (!c {spmd.sharding = #whole}) {
  %c = spmd.einsum "mk,kn->mn" %a, %b : (!a, !b) -> !c
  return %c : !c
}
