# Element by element against PyTorch's float64 results, in the tails and at the poles too.
# REQUIRES: torch
# RUN: %python %s %t

import shardc
import torch
from pytorch_checks import load, scratch
from torch import special

NAMES = "asin acos atan sinh cosh asinh acosh atanh erfc erfinv lgamma digamma"
SPECIAL_NAMES = "erfcx ndtri i0e i1e"


class Functions(torch.nn.Module):
    def forward(self, x, y):
        results = {name: getattr(torch, name)(x) for name in NAMES.split()}
        results |= {name: getattr(special, name)(x) for name in SPECIAL_NAMES.split()}
        results |= {f"zeta {s}": special.zeta(s, y) for s in (0.5, 1, 1.5, 2, 7)}
        return results | {f"polygamma {n}": torch.polygamma(n, y) for n in (2, 3)}


torch.set_default_dtype(torch.float64)
near_one = 1 - torch.logspace(-7, -0.3, 50)
edges = torch.tensor([0, 1, 2, torch.inf, torch.nan])
sizes = [torch.logspace(-30, 30, 200), torch.linspace(0.01, 31.013, 400)]
x = torch.cat([*sizes, edges])
x = torch.cat([x, -x, near_one, 2 - near_one])
y = torch.cat([torch.logspace(-2, 4, 200), -0.3 - torch.arange(40)])

for dtype, tolerance in (torch.float32, 2e-5), (torch.float64, 1e-12):
    inputs = x.to(dtype), y.to(dtype)
    results = load(shardc.export(Functions(), inputs, scratch(str(dtype))))(*inputs)
    for name, wanted in Functions()(*(v.double() for v in inputs)).items():
        # These two cross zero by cancellation.
        floor = tolerance if name in ("lgamma", "digamma") else torch.finfo(dtype).tiny
        got, wanted = results[name], wanted.to(dtype)
        wrong = ~torch.isclose(got, wanted, tolerance, floor, equal_nan=True)
        assert not wrong.any(), (name, inputs[" " in name][wrong], got[wrong], wanted[wrong])
