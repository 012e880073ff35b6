"""Loads a model that multiplies with oneDNN, and imports PyTorch before the first call."""

import os
from pathlib import Path

import numpy as np
import shardc

os.environ["SHARDC_MATMUL"] = "onednn"
Path("square.mlir").write_text("""
!t = tensor<512x512xf32>
func.func @main(%x: !t) -> !t {
  %y = spmd.einsum "ij,jk->ik" %x, %x : (!t, !t) -> !t
  return %y : !t
}
""")
with shardc.load(shardc.compile("square.mlir")) as model:
    import torch

    x = torch.randn(512, 512)
    (y,) = model["main"](x.numpy()).values()
    np.testing.assert_allclose(y, x @ x, atol=1e-3)
