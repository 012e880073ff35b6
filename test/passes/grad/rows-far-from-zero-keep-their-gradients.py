# Near -1e9 an f32 log-sum-exp has lost the log of its sum. Each row runs whole and across 3 ranks.
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s

import subprocess
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

Path("model.mlir").write_text("""
spmd.mesh <["x"=3]>
#columns = #spmd.sharding<[{}, {"x"}]>
#keys = #spmd.sharding<[{"x"}, {}]>
!x = tensor<3x40xf32>
!q = tensor<3x4xf32>
!k = tensor<40x4xf32>
!rows = tensor<3xf32>

func.func @main(%x: !x {spmd.sharding = #columns}, %targets: tensor<3xi32>, %q: !q,
                %k: !k {spmd.sharding = #keys}, %v: !k {spmd.sharding = #keys},
                %bias: !x {spmd.sharding = #columns}) -> (!rows, !x, !q, !k, !k, !x) {
  %losses, %lse = spmd.cross_entropy "none" %x, %targets {label_smoothing = 0.25 : f32}
      : (!x, tensor<3xi32>) -> (!rows, !rows)
  %terms = spmd.add %losses, %lse : (!rows, !rows) -> !rows
  %loss = spmd.reduce "sum" %terms dims [0] : (!rows) -> tensor<f32>
  %dx = spmd.gradient %loss wrt %x : (tensor<f32>, !x) -> !x

  %y:2 = spmd.attention "sd,td,te,st->se" %q, %k, %v, %bias scale 1.0
      : (!q, !k, !k, !x) -> (!q, !rows)
  %total = spmd.reduce "sum" %y#0 dims [0, 1] : (!q) -> tensor<f32>
  %d:4 = spmd.gradient %total wrt %q, %k, %v, %bias
      : (tensor<f32>, !q, !k, !k, !x) -> (!q, !k, !k, !x)
  return %losses, %dx, %d#0, %d#1, %d#2, %d#3 : !rows, !x, !q, !k, !k, !x
}
""")


def log_softmax(x):
    x = np.float64(x - x.max(1, keepdims=True))
    return x - np.log(np.exp(x).sum(1, keepdims=True))


rng = np.random.default_rng(0)
shifts = np.float32([[0], [3e4], [-1e9]])
x, bias = np.float32(rng.normal(size=(2, 3, 40))) + shifts
targets = np.int32([0, 17, 39])
# Eighths multiply and add exactly, so the scores round only where the bias meets them.
q, k, v = (np.float32(rng.integers(-8, 9, (rows, 4)) / 8) for rows in (3, 40, 40))
save_file({f"arg{i}": tensor for i, tensor in enumerate([x, targets, q, k, v, bias])}, "in")

logs, shares = log_softmax(x), 0.75 * np.eye(40)[targets] + 0.25 / 40
weights = np.exp(log_softmax(q @ k.T + bias))
dscores = weights * (v.sum(1) - weights @ v.sum(1, keepdims=True))
wanted = [-(shares * logs).sum(1), 2 * np.exp(logs) - shares]
wanted += [dscores @ k, dscores.T @ q, weights.T @ np.ones((3, 4)), dscores]

for ranks in (1, 3):
    subprocess.run(f"shardc compile model.mlir --mesh x={ranks} -o model.so".split(), check=True)
    subprocess.run(["shardc-run", "model.so", "--inputs", "in", "--outputs", "out"], check=True)
    got = load_file("out")
    for i, want in enumerate(wanted):
        np.testing.assert_allclose(got[f"result{i}"], want, 1e-5, 1e-6, err_msg=f"{i} on {ranks}")
