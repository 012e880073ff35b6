# RUN: %python %s x | shardc-opt --strict --spmd-propagate | FileCheck %s
# RUN: %python %s y | not shardc-opt --strict --spmd-propagate 2>&1 | FileCheck %s --check-prefix=BAD

# CHECK: dim 1 sharded <[{"x"
# BAD: operand 38 <[{"x"}, {}]> and operand 39 <[{"y"}, {}]> conflict in dimension 0

import sys

COUNT = 40
whole = f"tensor<8x{8 * COUNT}xf32>"
operands = ["%whole"] * (COUNT - 2) + ["%x", f"%{sys.argv[1]}"]
print(f"""
spmd.mesh <["x"=2, "y"=2]>
!t = tensor<8x8xf32>
func.func @main(%whole: !t {{spmd.sharding = #spmd.sharding<[{{}}, {{}}]>}},
                %x: !t {{spmd.sharding = #spmd.sharding<[{{"x"}}, {{}}]>}},
                %y: !t {{spmd.sharding = #spmd.sharding<[{{"y"}}, {{}}]>}}) -> {whole} {{
  %all = spmd.concatenate {", ".join(operands)} dim 1 : ({", ".join(["!t"] * COUNT)}) -> {whole}
  return %all : {whole}
}}""")
