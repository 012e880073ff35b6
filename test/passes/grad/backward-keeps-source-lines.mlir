// RUN: shardc-opt %s --spmd-grad --mlir-print-debuginfo | FileCheck %s

!s = tensor<f32>

// CHECK: spmd.cos {{.*}} loc(#[[PLACE:.*]])
// CHECK: #[[PLACE]] = loc("model.py":7:1)
func.func @main(%x: !s) -> !s {
  %loss = spmd.sin %x : (!s) -> !s loc("model.py":7:1)
  %g = spmd.gradient %loss wrt %x : (!s, !s) -> !s loc("train.py":3:1)
  return %g : !s
}
