# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t

import shardc
import torch
from pytorch_checks import load, scratch

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


class Quantized(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randn(16, 32).to(E4M3))
        self.register_buffer("scale", torch.tensor(0.25))

    def forward(self, x, extremes):
        rows = x.to(E4M3)
        return {
            "scaled": torch._scaled_mm(
                rows, self.weight.T, self.scale, self.scale, out_dtype=torch.float32
            ),
            "dequantized": x @ (self.weight.float() * self.scale).T,
            "rows": rows.T,
            "e4m3": extremes.to(E4M3),
            "e5m2": extremes.to(E5M2),
        }


model = Quantized()
extremes = torch.tensor([1e-4, 1e-3, 449, 464, 465, -1e5, torch.inf, torch.nan])
inputs = torch.randn(16, 32), extremes
options = {"mesh": {"x": 3}, "shardings": {"weight": (None, "x"), "x": ("x", None)}}
with load(shardc.export(model, inputs, scratch(), **options)) as library:
    got = library(*inputs)
for name, want in model(*inputs).items():
    assert got[name].dtype == want.dtype, name
    torch.testing.assert_close(got[name].float(), want.float(), equal_nan=True, msg=name)
