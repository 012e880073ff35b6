"""Prints the training step of a stack of MLP layers. usage: mlp.py LAYERS TOKENS [fsdp]"""

import sys

layers, tokens = int(sys.argv[1]), int(sys.argv[2])
rows = ' {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}' if "fsdp" in sys.argv else ""
weights = [f"%w{i}" for i in range(2 * layers)]
types = ", ".join(["!w"] * len(weights))

print(f'!x = tensor<{tokens}x256xf32>\n!w = tensor<256x256xf32>\nspmd.mesh <["x"=4]>')
print(f"func.func @main(%x0: !x{rows},", ", ".join(f"{w}: !w{rows}" for w in weights), ")")
print("    -> (", ", ".join(f"!w{rows}" for _ in weights), ") {")
for i in range(layers):
    print(f'%a{i} = spmd.einsum "mk,kn->mn" %x{i}, %w{2 * i} : (!x, !w) -> !x')
    print(f"%h{i} = spmd.tanh %a{i} : (!x) -> !x")
    print(f'%b{i} = spmd.einsum "mk,kn->mn" %h{i}, %w{2 * i + 1} : (!x, !w) -> !x')
    print(f"%x{i + 1} = spmd.sin %b{i} : (!x) -> !x")
print(f'%loss = spmd.reduce "sum" %x{layers} dims [0, 1] : (!x) -> tensor<f32>')
print(f"%d:{len(weights)} = spmd.gradient %loss wrt {', '.join(weights)}")
print(f"    : (tensor<f32>, {types}) -> ({types})")
print("return", ", ".join(f"%d#{i}" for i in range(len(weights))), ":", types, "\n}")
