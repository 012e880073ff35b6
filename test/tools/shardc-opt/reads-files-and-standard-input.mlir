// RUN: shardc-opt %s | FileCheck %s
// RUN: shardc-opt < %s | FileCheck %s
// RUN: shardc-opt - -o %t < %s | count 0
// RUN: FileCheck %s < %t
// RUN: shardc-opt %s --emit-bytecode | shardc-opt | FileCheck %s
// RUN: shardc-opt %s --mlir-print-op-generic | shardc-opt | FileCheck %s

// CHECK: spmd.exp %arg0
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = spmd.exp %x : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
