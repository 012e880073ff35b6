// REQUIRES: mpi
// RUN: shardc compile %s -o %t.so
// RUN: %cc %S/../Inputs/own_communicator.c $(pkg-config --cflags --libs mpi-c) -lshardc-runtime -o %t
// RUN: %mpirun -n 4 %t %t.so | sort | FileCheck %s

// CHECK: process 0 is rank 0 and has 6
// CHECK: process 1 is rank 0 and has 106
// CHECK: process 2 is rank 1 and has 6
// CHECK: process 3 is rank 1 and has 106

spmd.mesh <["x"=2]>

func.func @main(%x: tensor<4xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) -> tensor<f32> {
  %sum = spmd.reduce "sum" %x dims [0] : (tensor<4xf32>) -> tensor<f32>
  return %sum : tensor<f32>
}
