// RUN: shardc-opt %s --target cuda --memory-limit 1G --spmd-plan-memory | FileCheck %s
spmd.mesh <["dp"=2]>

!x = tensor<4096x2048xbf16>
!w = tensor<2048x2048xbf16>
!narrow = tensor<2048x1024xbf16>
!y = tensor<4096x1024xbf16>
#rows = #spmd.sharding<[{"dp"}, {}]>
#whole = #spmd.sharding<[{}, {}]>

func.func @main(%x: !x {spmd.sharding = #rows}, %w1: !w {spmd.sharding = #rows},
                %w2: !w {spmd.sharding = #rows}, %w3: !narrow {spmd.sharding = #rows})
    -> (!y {spmd.sharding = #rows}) {
  %a = spmd.constraint %w1 to #whole : (!w) -> !w
  %0 = spmd.einsum "mk,kn->mn" %x, %a : (!x, !w) -> !x
  %b = spmd.constraint %w2 to #whole : (!w) -> !w
  %1 = spmd.einsum "mk,kn->mn" %0, %b : (!x, !w) -> !x
  %c = spmd.constraint %w3 to #whole : (!narrow) -> !narrow
  %2 = spmd.einsum "mk,kn->mn" %1, %c : (!x, !narrow) -> !y
  return %2 : !y
}
