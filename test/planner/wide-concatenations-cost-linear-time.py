# RUN: ulimit -t 10
# RUN: %python %s 150000 | shardc-opt --spmd-propagate | cut -c-100 | FileCheck %s
# RUN: %python %s 20000 conflict | not shardc-opt --strict --spmd-propagate 2>&1 | cut -c-300 \
# RUN:   | FileCheck %s --check-prefix=STRICT
# UNSUPPORTED: sanitize

# Each run needs a small part of its limit on CPU time, and would need several times the limit if
# each operand cost a walk along all the others.

# CHECK: spmd.stage = "propagated"
# CHECK: spmd.concatenate
# STRICT: operand 19998 <[{"x"}, {}]> and operand 19999 <[{"y"}, {}]> conflict in dimension 0

import sys

count = int(sys.argv[1])
whole = f"tensor<8x{8 * count}xf32>"
operands = ["%whole"] * (count - 2) + ["%x", "%y" if sys.argv[2:] else "%x"]
print(f"""
spmd.mesh <["x"=2, "y"=2]>
!t = tensor<8x8xf32>
func.func @main(%whole: !t {{spmd.sharding = #spmd.sharding<[{{}}, {{}}]>}},
                %x: !t {{spmd.sharding = #spmd.sharding<[{{"x"}}, {{}}]>}},
                %y: !t {{spmd.sharding = #spmd.sharding<[{{"y"}}, {{}}]>}}) -> {whole} {{
  %all = spmd.concatenate {", ".join(operands)} dim 1 : ({", ".join(["!t"] * count)}) -> {whole}
  return %all : {whole}
}}""")
