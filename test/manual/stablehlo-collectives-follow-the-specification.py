# The forms that JAX does not write. The mesh puts devices 2, 0, 3 and 1 at its four places.
# UNSUPPORTED: sanitize
# RUN: %python %s %t
import sys
from pathlib import Path

import numpy as np
import shardc

DEVICES = [2, 0, 3, 1]
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
GLOBAL = f"{CHANNEL}, use_global_device_ids"
ROW, SCALAR = "tensor<1x4xi32>", "tensor<i32>"
x = np.random.default_rng(0).integers(0, 100, (4, 4), np.int32)
on = dict(zip(DEVICES, x, strict=True))


def ids(name, rows):
    return f"{name} = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def groups(rows):
    return ids("replica_groups", rows)


def body(op):
    return f"""({{ ^bb0(%a: {SCALAR}, %b: {SCALAR}):
      %c = "stablehlo.{op}"(%a, %b) : ({SCALAR}, {SCALAR}) -> {SCALAR}
      "stablehlo.return"(%c) : ({SCALAR}) -> () }})"""


def collective(name, attributes, region="", result=ROW):
    return f'%r = "stablehlo.{name}"(%x) <{{{attributes}}}> {region} : ({ROW}) -> {result}'


def device_id(name):
    return f"""%id = "stablehlo.{name}"() : () -> tensor<ui32>
      %i = "stablehlo.convert"(%id) : (tensor<ui32>) -> {SCALAR}
      %r = "stablehlo.broadcast_in_dim"(%i) <{{broadcast_dimensions = array<i64>}}> : ({SCALAR}) -> {ROW}"""


def both_operands():
    return f"""%y = "stablehlo.multiply"(%x, %x) : ({ROW}, {ROW}) -> {ROW}
      %s:2 = "stablehlo.all_reduce"(%x, %y) <{{{GLOBAL}, {groups([[0, 1], [2, 3]])}}}> {body("add")}
          : ({ROW}, {ROW}) -> ({ROW}, {ROW})
      %r = "stablehlo.subtract"(%s#1, %s#0) : ({ROW}, {ROW}) -> {ROW}"""


# Each case has its ops, and the row that device d ends with.
CASES = {
    "partition_id": (device_id("partition_id"), lambda d: [d] * 4),
    "replica_id": (device_id("replica_id"), lambda d: [0] * 4),
    "one_replica": (collective("all_reduce", groups([[0]]), body("add")), lambda d: on[d]),
    "all_partitions": (
        collective("all_reduce", f"{CHANNEL}, {groups([[0]])}", body("maximum")),
        lambda d: x.max(0),
    ),
    "variadic": (both_operands(), lambda d: on[d] ** 2 + on[d ^ 1] ** 2 - on[d] - on[d ^ 1]),
    "xor_of_three": (
        collective("all_reduce", f"{GLOBAL}, {groups([[0, 1, 3], [2, -1, -1]])}", body("xor")),
        lambda d: on[2] if d == 2 else on[0] ^ on[1] ^ on[3],
    ),
    "xor_of_all": (
        collective("all_reduce", f"{GLOBAL}, {groups([[0, 1, 2, 3]])}", body("xor")),
        lambda d: np.bitwise_xor.reduce(x),
    ),
    "scattered_or": (
        collective(
            "reduce_scatter",
            f"{GLOBAL}, {groups([[1, 0], [2, 3]])}, scatter_dimension = 1",
            body("or"),
            "tensor<1x2xi32>",
        ),
        lambda d: np.split(on[d] | on[d ^ 1], 2)[d in (0, 3)],
    ),
    "permute": (
        collective(
            "collective_permute", f"{CHANNEL}, {ids('source_target_pairs', [[0, 1], [1, 3]])}"
        ),
        lambda d: {1: on[0], 3: on[1]}.get(d, [0] * 4),
    ),
    "broadcast": (
        collective("collective_broadcast", f"{CHANNEL}, {groups([[3, 0, 1]])}"),
        lambda d: on[3] * (d != 2),
    ),
}


def function(name, ops, width):
    rows, own = f"tensor<4x{width}xi32>", f"tensor<1x{width}xi32>"
    sharded = '#sdy.sharding_per_value<[<@mesh, [{"a", "b"}, {}]>]>'
    return f"""func.func @{name}(%whole: tensor<4x4xi32>) -> {rows} {{
    %0 = "sdy.manual_computation"(%whole) <{{in_shardings = {sharded}, out_shardings = {sharded},
        manual_axes = #sdy<manual_axes{{"a", "b"}}>}}> ({{ ^bb0(%x: {ROW}):
      {ops}
      "sdy.return"(%r) : ({own}) -> () }}) : (tensor<4x4xi32>) -> {rows}
    return %0 : {rows} }}\n"""


folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
mesh = f'#sdy.mesh<["a"=2, "b"=2], device_ids={DEVICES}>'
(folder / "model.mlir").write_text(
    f'"sdy.mesh"() <{{mesh = {mesh}, sym_name = "mesh"}}> : () -> ()\n'
    + "".join(function(name, ops, len(row(0))) for name, (ops, row) in CASES.items())
)
model = shardc.load(shardc.compile(folder / "model.mlir", folder / "model.so"))
for name, (_, row) in CASES.items():
    got = model[name](x)["result0"]
    np.testing.assert_array_equal(got, [row(device) for device in DEVICES], err_msg=name)
