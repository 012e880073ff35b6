// RUN: shardc-opt %s --spmd-propagate --split-input-file --verify-diagnostics

!s = tensor<f32>
func.func @main(%x: !s) -> !s {
  // expected-error @+1 {{run --spmd-grad before --spmd-propagate}}
  %dx = spmd.gradient %x wrt %x : (!s, !s) -> !s
  return %dx : !s
}

// -----

func.func private @inner() {
  return
}
func.func @main() {
  // expected-error @+1 {{run --spmd-simplify before --spmd-propagate}}
  call @inner() : () -> ()
  return
}
