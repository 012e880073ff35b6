# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import sys

import shardc
import torch
from torch import nn


class Dropped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.weight, self.layer = nn.Parameter(torch.ones(40, 50, 2, 2)), layer

    def forward(self, x):
        return self.layer(self.weight * x).sum()


def export(module, x, **options):
    shardings = {"x": ("tp", ...)}
    return shardc.export(module, (x,), sys.argv[1], mesh={"tp": 3}, shardings=shardings, **options)


x = torch.ones(40, 50, 2, 2)
for layer in nn.Dropout(0.25, inplace=True), nn.Dropout2d(0.25), nn.AlphaDropout(0.25):
    module = Dropped(layer)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.0, betas=(0.0, 0.9))
    with shardc.load(shardc.compile(export(module, x, optimizer=optimizer))) as model:
        loss = model(x)["loss"]
        gradient = torch.from_numpy(model.state("weight.exp_avg"))
        model(x)
        assert (model.state("weight.exp_avg") != gradient.numpy()).any()

    # The masks differ from PyTorch's, so the losses differ by what the gradients do.
    kept = gradient != 0
    expected = module(x)
    expected.backward()
    assert abs(kept.float().mean() - 0.75) < 0.05
    torch.testing.assert_close(gradient.unique(), module.weight.grad.unique())
    extra = gradient.sum() - module.weight.grad.sum()
    if not isinstance(layer, nn.AlphaDropout):
        torch.testing.assert_close(loss, expected + extra, rtol=1e-4, atol=0)
    print(type(layer).__name__, "by channels:", bool((kept == kept[..., :1, :1]).all()))
# CHECK: Dropout by channels: False
# CHECK: Dropout2d by channels: True
# CHECK: AlphaDropout by channels: False
