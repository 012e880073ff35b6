// RUN: shardc-opt %s --spmd-localize --verify-diagnostics

spmd.size "n" from 1 to 8
!v = tensor<?xf32, #spmd.extent<[n]>>
// expected-error @+1 {{--spmd-localize needs fixed sizes, but this tensor is n x f32}}
func.func @main(%a: !v) -> !v {
  %y = spmd.neg %a : (!v) -> !v
  return %y : !v
}
