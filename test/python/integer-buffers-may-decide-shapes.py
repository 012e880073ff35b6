# REQUIRES: transformers
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
import transformers
from pytorch_checks import compare, load, refused, scratch

# EnCodec computes its padding from buffers.
sizes = {"num_filters": 4, "hidden_size": 8, "upsampling_ratios": [4], "num_lstm_layers": 1}
encoder = transformers.EncodecModel(transformers.EncodecConfig(**sizes)).encoder.eval()
x = torch.randn(1, 1, 21)
options = {"mesh": {"x": 3}, "shardings": {"hidden_states": (None, None, "x")}}
with load(shardc.export(encoder, (x,), scratch("encodec"), **options)) as running:
    compare("encodec", running(x), {"result0": encoder(x)})
# CHECK: encodec: ok


class Cut(torch.nn.Module):
    def __init__(self, change, persistent=False):
        super().__init__()
        self.change, self.count = change, torch.nn.Buffer(torch.tensor(2), persistent=persistent)

    def forward(self, x):
        y = x[..., : self.count] if self.count > 1 else x
        self.change(self)
        return y


def export(module):
    return shardc.export(module, (x,), scratch("cut"))


with load(export(cut := Cut(id))) as running:
    compare("constant", running(x), {"result0": cut(x)})
refused("checkpointed", export, Cut(id, persistent=True))
refused("written", export, Cut(lambda self: self.count.add_(1)))
refused("data", export, Cut(lambda self: self.count.data.add_(1)))
refused("rebound", export, cut := Cut(lambda self: setattr(self, "count", self.count + 1)))
print(repr(cut.count), len(cut._forward_pre_hooks))
# CHECK: constant: ok
# CHECK: checkpointed: {{.*}} data-dependent
# CHECK: written: {{.*}} but it changes count
# CHECK: data: {{.*}} but it changes count
# CHECK: rebound: {{.*}} but it changes count
# CHECK: tensor(2) 0
