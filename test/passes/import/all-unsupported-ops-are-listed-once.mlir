// RUN: not shardc compile %s -o %t.so 2>&1 | FileCheck %s --implicit-check-not=error:

func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // CHECK: :[[@LINE+1]]:{{.*}} error: stablehlo.cholesky is not supported
  %0 = "stablehlo.cholesky"(%x) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = "stablehlo.cholesky"(%0) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = call @inner(%1) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %2 : tensor<4x4xf32>
}

func.func private @inner(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // CHECK: :[[@LINE+1]]:{{.*}} error: lapack_sgetrf is not supported in a native library, unless you define the C function shardc_custom_lapack_sgetrf
  %0 = "stablehlo.custom_call"(%x) <{call_target_name = "lapack_sgetrf"}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

func.func private @never_called(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = "stablehlo.fft"(%x) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}
