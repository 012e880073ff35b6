// Either operand may move. The slower link makes its operand stay.
// RUN: shardc explain %s --link x=1000,0.001 | FileCheck %s --check-prefix=SLOW -DAXIS=y
// RUN: shardc explain %s --link y=1000,0.001 | FileCheck %s --check-prefix=SLOW -DAXIS=x
// SLOW: all_gather [[AXIS]] {{[0-9]}}
// SLOW: in 1 collective,

// RUN: shardc explain %s --mesh y=1 | FileCheck %s --check-prefix=MESH
// MESH: @main on 2 ranks: x=2, y=1
// MESH: 0 B sent in 0 collectives

// RUN: not shardc explain %s --memory-limit 1KiB 2>&1 | FileCheck %s --check-prefix=MEMORY
// MEMORY: error: {{.*}}limit

// RUN: not shardc explain %s --strict 2>&1 | FileCheck %s --check-prefix=STRICT

spmd.mesh <["x"=2, "y"=2]>
!t = tensor<65536xf32>

func.func @main(%a: !t {spmd.sharding = #spmd.sharding<[{"x"}]>},
                %b: !t {spmd.sharding = #spmd.sharding<[{"y"}]>}) -> !t {
  // STRICT: .mlir:[[@LINE+1]]:8: error: 'spmd.add'
  %c = spmd.add %a, %b : (!t, !t) -> !t
  return %c : !t
}
