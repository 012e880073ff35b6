"""Compiles a model with an op that shardc does not know. Each rank runs custom_op.c on its rows.

cc -O2 -fPIC -c custom_op.c $(pkg-config --cflags shardc)
python custom_op.py custom_op.o FOLDER
"""

import sys

import shardc
import torch


@torch.library.custom_op("example::normalize", mutates_args=())
def normalize(x: torch.Tensor, eps: float) -> torch.Tensor:
    return x / (x.square().sum(-1, keepdim=True) + eps).sqrt()


normalize.register_fake(lambda x, eps: torch.empty_like(x))
shardc.register_rule(normalize, "bd->bd", whole="d")


class Encoder(torch.nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return normalize(super().forward(x), 1e-6)


functions, folder = sys.argv[1:]
encoder, x = Encoder(16, 4), torch.randn(8, 16)
model = shardc.export(encoder, (x,), folder, mesh={"dp": 4}, shardings={"x": ("dp", None)})
with shardc.load(shardc.compile(model, link_with=functions)) as compiled:
    torch.testing.assert_close(torch.as_tensor(compiled(x)["result0"]), encoder(x))
print(f"The library agrees with PyTorch, and sends {shardc.explain(model)['bytes_sent']} bytes.")
