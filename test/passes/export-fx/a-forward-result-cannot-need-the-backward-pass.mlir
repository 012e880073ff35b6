// RUN: shardc-opt %s --spmd-export-fx --verify-diagnostics

!x = tensor<8xf32>
// expected-error @+1 {{has a forward result that needs "dy", an argument of the backward pass}}
func.func @main(%x: !x, %dy: !x {spmd.backward, spmd.name = "dy"}) -> !x {
  %y = spmd.add %x, %dy : (!x, !x) -> !x
  return %y : !x
}
