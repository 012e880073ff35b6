# REQUIRES: torch
# RUN: rm -rf %t && not %python %s %t 2>&1 | FileCheck %s

import sys

import shardc
import torch
from torch import nn

# The in-place op makes PyTorch rewrite the batch norm under another name.
module = nn.Sequential(nn.BatchNorm1d(3), nn.ReLU(inplace=True))
shardc.export(module, (torch.randn(4, 3),), sys.argv[1], mesh={"tp": 2})
# CHECK: batch norm in training: call eval() on the layer
