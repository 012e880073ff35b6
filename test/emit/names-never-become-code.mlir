// RUN: rm -rf %t && mkdir -p %t
// RUN: shardc compile %s -o '%t/9 lives;$(x).so'
// RUN: FileCheck %s < '%t/9 lives;$(x).h'
// RUN: %cc -fsyntax-only -include '%t/9 lives;$(x).h' -x c /dev/null
// RUN: llvm-nm -D --defined-only '%t/9 lives;$(x).so' | FileCheck %s --check-prefix=EXPORTS --implicit-check-not=kernel --implicit-check-not=entry

// CHECK: {{^}}// function "shardc_rt_kernel"
// CHECK-NEXT: {{^}}//   input  "*/\n#error \\": f32["seq", 4]
// CHECK: const ShardcModel _9_lives___x__model;

// EXPORTS-DAG: _9_lives___x__model
// EXPORTS-DAG: shardc_model

spmd.size "seq" from 1 to 8
!x = tensor<?x4xf32, #spmd.extent<[seq, 4]>>

func.func @shardc_rt_kernel(%x: !x {spmd.name = "*/\n#error \\"}) -> !x {
  %y = spmd.exp %x : (!x) -> !x
  return %y : !x
}
