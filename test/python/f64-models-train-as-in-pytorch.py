# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
import torch.nn.functional as F
from pytorch_checks import compare, load, randomized, scratch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(11, 12, padding_idx=1), nn.Linear(12, 11)
        self.norm, self.last = nn.LayerNorm(12, eps=0.3), nn.RMSNorm(12)

    def forward(self, ids):
        x = self.norm(self.table(ids)).view(5, 7, 2, 6).transpose(1, 2)
        x = F.scaled_dot_product_attention(x, x.sin(), F.gelu(x), is_causal=True)
        logits = self.head(self.last(x.transpose(1, 2).flatten(2)))
        return F.cross_entropy(logits.mT, ids.roll(1), ignore_index=2, label_smoothing=0.1)


module, batches = randomized(Model().double()), torch.randint(11, (3, 5, 7))
optimizer = torch.optim.AdamW(module.parameters(), lr=0.1)
shardings = {"ids": ("x", None), "table.weight": ("x", None), "head.weight": ("x", None)}
options = {"optimizer": optimizer, "mesh": {"x": 3}, "shardings": shardings, "scheduled": True}
trainer = load(shardc.export(module, (batches[0],), scratch(), **options))
optimizer.param_groups[0]["lr"] *= 0.3
for ids in batches:
    trainer(ids, lr_scale=0.3)
    optimizer.zero_grad()
    module(ids).backward()
    optimizer.step()
wanted = module.state_dict()
compare("weights", {name: trainer.state(name) for name in wanted}, wanted, 1e-11)
# CHECK: weights: ok


class Rotary(nn.Module):
    """Late positions need f64 angles, even in an f32 model."""

    def forward(self, x, positions):
        angles = positions[:, None] * 1e4 ** -torch.linspace(0, 1, 8, dtype=torch.float64)
        return {"y": x * angles.cos().float()}


inputs = torch.randn(5, 8), torch.arange(5) * 123456789
compare("rotary", load(shardc.export(Rotary(), inputs, scratch("r")))(*inputs), Rotary()(*inputs))
# CHECK-NEXT: rotary: ok
