// The number lies in generated code, and not among the model's constants.
// REQUIRES: mpi
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: cp %s model.mlir && shardc compile model.mlir -o old.so && shardc compile model.mlir -o same.so
// RUN: sed -i 's/0[.]5/0.25/' model.mlir && shardc compile model.mlir -o new.so
// RUN: %python %S/../Inputs/tensors.py x 'arg0=ones(4, float32)'
// RUN: %mpirun -n 1 shardc-run old.so --inputs x : -n 1 shardc-run same.so --inputs x
// RUN: not %mpirun -n 1 shardc-run old.so --inputs x : -n 1 shardc-run new.so --inputs x 2>&1 \
// RUN:   | FileCheck %s

// CHECK: the processes hold different plans

spmd.mesh <["x"=2]>

func.func @main(%x: tensor<4xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) -> tensor<4xf32> {
  %rate = spmd.constant dense<0.5> : tensor<f32>
  %y = spmd.mul %x, %rate : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
