# Along a sharded dimension of variable size, shifts send a few rows and are right at every size.
# RUN: %python %s %t

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from differential.program import Value
from safetensors.numpy import load_file, save_file

LONGEST, WIDTH = 4096, 64
SHARDED = '{spmd.sharding = #spmd.sharding<[{"y", "x"}, {}]>}'
x, less, more, row, rows = (Value("f32", (size, WIDTH)) for size in ("n", "less", "more", 1, 3))
SCALAR = "tensor<f32>"
NINE = f"%nine = spmd.constant dense<9.0> : {SCALAR}"


def pad(name, operand, low, high, before, after):
    edges = f"low [{low}, 0] high [{high}, 0]"
    return f"{name} = spmd.pad {operand}, %nine {edges} : ({before}, {SCALAR}) -> {after}"


def take(name, operand, start, before, after):
    return f"{name} = spmd.slice {operand} start [{start}, 0] : ({before}) -> {after}"


def join(result, **pieces):
    operands, types = ", ".join(f"%{name}" for name in pieces), ", ".join(map(str, pieces.values()))
    return f"%y = spmd.concatenate {operands} dim 0 : ({types}) -> {result}"


def padded(a, low, high):
    return np.pad(a, ((low, high), (0, 0)), constant_values=9)


def gradient(type, *ops):
    """Of the sum of the squares of %z."""
    return [
        *ops,
        f"%squares = spmd.mul %z, %z : ({type}, {type}) -> {type}",
        f'%loss = spmd.reduce "sum" %squares dims [0, 1] : ({type}) -> {SCALAR}',
        f"%y = spmd.gradient %loss wrt %x : ({SCALAR}, {x}) -> {x}",
    ]


HEAD, LAST = take("%a", "%x", 0, x, less), take("%b", "%x", -1, x, row)
CASES = {  # the result's type, the ops, the reference, and the launches
    "head": (less, [take("%y", "%x", 0, x, less)], lambda a: a[:-1], 1),
    "tail": (less, [take("%y", "%x", 1, x, less)], lambda a: a[1:], 1),
    "pad": (more, [pad("%y", "%x", 3, 1, x, more)], lambda a: padded(a, 3, 1), 1),
    "far": (x, [pad("%y", "%x", -20, 20, x, x)], lambda a: padded(a, 0, 20)[20:], 1),
    "token_shift": (
        x,
        [pad("%a", "%x", 3, 1, x, more), take("%y", "%a", 1, more, x)],
        lambda a: padded(a, 2, 0)[:-2],
        1,
    ),
    "last_rows": (rows, [take("%y", "%x", -3, x, rows)], lambda a: a[-3:], 1),
    "roll": (x, [HEAD, LAST, join(x, b=row, a=less)], lambda a: np.roll(a, 1, 0), 3),
    "margins": (
        more,
        [take("%a", "%x", 0, x, rows), LAST, join(more, b=row, x=x, a=rows)],
        lambda a: np.concatenate([a[-1:], a, a[:3]]),
        2,
    ),
    "slice_gradient": (
        x,
        gradient(less, take("%z", "%x", 1, x, less)),
        lambda a: 2 * a * (np.arange(len(a)) > 0)[:, None],
        2,
    ),
    "shift_gradient": (
        x,
        gradient(x, pad("%z", "%x", 2, -2, x, x)),
        lambda a: 2 * a * (np.arange(len(a)) < len(a) - 2)[:, None],
        2,
    ),
}

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
model, library, inputs, outputs = (folder / name for name in ("m.mlir", "m.so", "in", "out"))
text = f"""
spmd.mesh <["x"=2, "y"=3]>
spmd.size "n" from 3 to {LONGEST}
spmd.size "less" from 2 to {LONGEST - 1} follows "n"
spmd.size "more" from 7 to {LONGEST + 4} follows "n"
"""
for name, (type, ops, _, _) in CASES.items():
    body = "\n".join([NINE, *ops, f"return %y : {type}"])
    text += f"func.func @{name}(%x: {x} {SHARDED}) -> ({type} {SHARDED}) {{\n{body}\n}}\n"
model.write_text(text)

subprocess.run(["shardc", "compile", model, "-o", library], check=True)
data = {
    size: np.arange(size * WIDTH, dtype=np.float32).reshape(size, WIDTH)
    for size in [*range(3, 40), 1000, 1003, LONGEST]
}
calls = [(name, size) for name in CASES for size in data]
save_file({f"{size}/arg0": a for size, a in data.items()}, inputs)
script = "".join(f"{name} {size} {name}{size}\n" for name, size in calls)
subprocess.check_output(["call-functions", library, inputs, outputs], input=script, text=True)
results = load_file(outputs)
for name, size in calls:
    expected = CASES[name][2](data[size])
    np.testing.assert_array_equal(results[f"{name}{size}/result0"], expected, f"{name} at {size}")

for plan in json.loads(subprocess.check_output(["shardc", "explain", "--json", model]))[
    "functions"
]:
    assert plan["bytes_sent"] <= 20 * 4 * WIDTH, plan
    assert len(plan["collectives"]) <= CASES[plan["function"]][3], plan
