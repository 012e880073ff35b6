# Each function stays below the limit by itself.
# RUN: %python %s 256 | shardc-opt --spmd-simplify -o /dev/null
# RUN: %python %s 257 | not shardc-opt --spmd-simplify 2>&1 | FileCheck %s
# CHECK: 'func.call' nests regions more than 512 deep when it is inlined

import sys

DEPTH, INDEX = int(sys.argv[1]), "tensor<i32>"

for name, innermost in (
    ("private @inner", f"%v{DEPTH} = spmd.neg %i : ({INDEX}) -> {INDEX}"),
    ("@main", f"%v{DEPTH} = func.call @inner(%i) : ({INDEX}) -> {INDEX}"),
):
    print(f"func.func {name}(%i: {INDEX}) -> {INDEX} {{")
    for level in range(DEPTH):
        print(f"%v{level} = spmd.case %i {{")
    print(innermost)
    for level in range(DEPTH, 0, -1):
        print(f"spmd.yield %v{level} : {INDEX} }} : ({INDEX}) -> {INDEX}")
    print(f"return %v0 : {INDEX} }}")
