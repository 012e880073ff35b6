# An engine cannot raise an error, so `out_of_range = "error"` shows in the values. Runs on XLA.
# RUN: %python %s

from types import SimpleNamespace as Named

import numpy as np
from differential import xla
from differential.harness import run_tool

MODULE = """
!table = tensor<10x2xf32>
!ids = tensor<4xi32>
!rows = tensor<4x2xf32>
!logits = tensor<4x10xf32>
spmd.mesh <["x"=4]>
func.func @lookups(%table: !table {spmd.sharding = #spmd.sharding<[{AXIS}, {}]>}, %ids: !ids,
                   %logits: !logits {spmd.sharding = #spmd.sharding<[{}, {AXIS}]>})
    -> (!rows, !table, tensor<4xf32>) {
  %rows = spmd.embedding %table, %ids : (!table, !ids) -> !rows
  %sums = spmd.embedding_backward %rows, %ids : (!rows, !ids) -> !table
  %loss, %lse = spmd.cross_entropy "none" %logits, %ids
      : (!logits, !ids) -> (tensor<4xf32>, tensor<4xf32>)
  return %rows, %sums, %loss : !rows, !table, tensor<4xf32>
}
"""
table = np.arange(20, dtype=np.float32).reshape(10, 2)
# 10 is in the padding of the last shard.
arguments = [table, np.array([9, 10, -1, 2**31 - 1], np.int32), np.zeros((4, 10), np.float32)]
program = Named(
    arguments=[Named(data=data) for data in arguments],
    results=[Named(value=Named(type="f32"))] * 3,
)

for axis in ('"x"', ""):
    text = run_tool("export", "shardc-opt", xla.PASS, input=MODULE.replace("AXIS", axis)).stdout
    rows, sums, loss = (port.join(shares) for port, shares in xla.run(text, {"x": 4}, [program]))
    np.testing.assert_array_equal(rows, [table[9], *[[np.nan] * 2] * 3])
    np.testing.assert_array_equal(sums, [*[[0, 0]] * 9, table[9]])
    np.testing.assert_allclose(loss, [np.log(10), *[np.nan] * 3], rtol=1e-6)
