// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

spmd.mesh <["x"=2]>
!t = tensor<4xf32>

// CHECK-NOT: private
func.func private @inner(%x: !t {spmd.sharding = #spmd.sharding<[{"x"}]>}) -> !t {
  %y = spmd.exp %x : (!t) -> !t
  return %y : !t
}

func.func private @outer(%x: !t) -> !t {
  %y = call @inner(%x) : (!t) -> !t
  %z = spmd.log %y : (!t) -> !t
  return %z : !t
}

// CHECK: @main
// CHECK-NEXT: %[[X:.*]] = spmd.constraint %arg0 sharded <[{"x"}]>
// CHECK-NEXT: %[[Y:.*]] = spmd.exp %[[X]]
// CHECK-NEXT: %[[Z:.*]] = spmd.log %[[Y]]
// CHECK-NEXT: return %[[Z]]
func.func @main(%x: !t) -> !t {
  %y = call @outer(%x) : (!t) -> !t
  return %y : !t
}
