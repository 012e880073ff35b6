// RUN: not shardc-opt %s --split-input-file 2> %t.errors | FileCheck %s
// RUN: FileCheck %s --check-prefix=ERROR < %t.errors

// CHECK: spmd.mesh <["first"=2]>
spmd.mesh <["first"=2]>

// -----

// ERROR: .mlir:[[@LINE+1]]:1: error: in mesh
spmd.mesh <["second"=0]>

// -----

// CHECK: spmd.mesh <["third"=2]>
spmd.mesh <["third"=2]>
