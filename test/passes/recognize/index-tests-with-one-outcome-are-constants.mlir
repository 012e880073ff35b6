// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s

// CHECK-DAG: spmd.constant dense<false>
// CHECK-DAG: spmd.constant dense<true>
// CHECK-DAG: spmd.compare "gt"
func.func @main(%p: tensor<1xi64>) -> (tensor<4xi1>, tensor<4xi1>, tensor<4xi1>) {
  %zero = spmd.constant dense<0> : tensor<i64>
  %one = spmd.constant dense<1> : tensor<i64>
  %i = spmd.iota dim 0 : () -> tensor<4xi64>
  %negative = spmd.compare "lt" %i, %zero : (tensor<4xi64>, tensor<i64>) -> tensor<4xi1>
  %positive = spmd.compare "gt" %i, %zero : (tensor<4xi64>, tensor<i64>) -> tensor<4xi1>
  // As transformers looks for packed sequences: diff(positions, prepend=first - 1) == 1.
  %positions = spmd.add %i, %p : (tensor<4xi64>, tensor<1xi64>) -> tensor<4xi64>
  %before = spmd.sub %p, %one : (tensor<1xi64>, tensor<i64>) -> tensor<1xi64>
  %all = spmd.concatenate %before, %positions dim 0 : (tensor<1xi64>, tensor<4xi64>) -> tensor<5xi64>
  %previous = spmd.slice %all start [0] : (tensor<5xi64>) -> tensor<4xi64>
  %steps = spmd.sub %positions, %previous : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  %follows = spmd.compare "eq" %steps, %one : (tensor<4xi64>, tensor<i64>) -> tensor<4xi1>
  return %negative, %positive, %follows : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
}

// CHECK-LABEL: func @test_for_overflow
// CHECK: spmd.compare
func.func @test_for_overflow(%p: tensor<i64>) -> tensor<i1> {
  %one = spmd.constant dense<1> : tensor<i64>
  %next = spmd.add %p, %one : (tensor<i64>, tensor<i64>) -> tensor<i64>
  %grows = spmd.compare "gt" %next, %p : (tensor<i64>, tensor<i64>) -> tensor<i1>
  return %grows : tensor<i1>
}
