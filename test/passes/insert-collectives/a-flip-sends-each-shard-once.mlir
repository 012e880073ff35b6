// RUN: shardc explain %s | FileCheck %s
// RUN: shardc check %s

// CHECK: per rank and call: 48.0 KiB sent in 1 collective

!t = tensor<128x3x192xf32>
#grid = #spmd.sharding<[{"y"}, {}, {"x"}]>
spmd.mesh <["x"=3, "y"=2]>

func.func @main(%x: !t {spmd.sharding = #grid}) -> (!t {spmd.sharding = #grid}) {
  %y = spmd.reverse %x dims [0, 1, 2] : (!t) -> !t
  return %y : !t
}
