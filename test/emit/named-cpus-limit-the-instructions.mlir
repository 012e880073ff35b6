// RUN: shardc compile %s --cpu x86-64 -o %t.o
// RUN: llvm-objdump -d %t.o | FileCheck %s --check-prefix=BASELINE --implicit-check-not=ymm
// RUN: shardc compile %s --cpu skylake-avx512 -o %t.o
// RUN: llvm-objdump -d %t.o | FileCheck %s --check-prefix=WIDE
// RUN: strings %t.o | FileCheck %s --check-prefix=MANIFEST
// RUN: not shardc compile %s --cpu abacus -o %t.o 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// BASELINE: mulps {{.*}}xmm
// WIDE: vmulps {{.*}}zmm
// MANIFEST: "cpu_features":[{{.*}}"avx512f"
// UNKNOWN: error: unknown CPU "abacus"

func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = spmd.mul %x, %x : (tensor<64xf32>, tensor<64xf32>) -> tensor<64xf32>
  return %y : tensor<64xf32>
}
