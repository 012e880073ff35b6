# REQUIRES: torch
# RUN: %python %s %t | FileCheck %s

import shardc
import torch
from data_dependent_ops import FUNCTIONS, DataDependentOps
from pytorch_checks import compare, load, refused, scratch

module, n = DataDependentOps(), torch.randint(6, (4, 6))
# With a first beta of 0, AdamW's first moment is the gradient.
optimizer = torch.optim.AdamW(module.parameters(), betas=(0.0, 0.9))
entries = {"values": shardc.Entry((n,)), "train": shardc.Entry((n,), optimizer=optimizer)}
cuts = [("tp", None, None), (None, "tp", None), (None, None, "tp")]
shardings = {name: cuts[i % 3] for i, name in enumerate(FUNCTIONS)}
model = load(shardc.export(module, entries, scratch("ops"), mesh={"tp": 3}, shardings=shardings))

wanted = module(n)
compare("values", model["values"](n), wanted)
model["train"](n)
wanted["loss"].backward()
got = {name: model.state(f"{name}.exp_avg") for name in FUNCTIONS}
compare("gradients", got, {name: x.grad for name, x in module.named_parameters()})
# CHECK: values: ok
# CHECK-NEXT: gradients: ok


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def of_any_length(x):
    lengths = torch.full((2,), x.shape[1])
    return {
        "median": x.median(1).values,
        "mode": x.round().mode(1).values,
        "search": torch.searchsorted(x[..., 0].cummax(1).values, x[..., 1].contiguous()),
        "logcumsumexp": x.logcumsumexp(1),
        "scatter": x.scatter_reduce(1, (x > 0).long(), x, "mean"),
        "masked": x.masked_scatter(x[..., :1] > 0, x.exp()),
        "warp": torch.grid_sampler(x[:, None], x[:, None, :, :2], 0, 1, False),
        "bags": torch.embedding_bag(x[0], (x[1, :, 0] > 0).long(), torch.arange(2))[0],
        "ctc": torch.ctc_loss(
            x.transpose(0, 1), torch.tensor([[1], [2]]), lengths, lengths * 0 + 1
        ),
    }


options = {"mesh": {"tp": 3}, "shardings": {"x": (None, "tp", None)}}
options["dynamic_shapes"] = ({1: torch.export.Dim("length", min=2, max=19)},)
example = (torch.randn(2, 6, 3),)
model = load(shardc.export(Apply(of_any_length), example, scratch("lengths"), **options))
for length in (2, 19):
    x = torch.randn(2, length, 3)
    compare(f"length {length}", model(x), of_any_length(x))
# CHECK-NEXT: length 2: ok
# CHECK-NEXT: length 19: ok


def warp_by_holes(x):
    grid = torch.where(x[:, None, :, :2] > 0, torch.nan, x[:, None, :, :2])
    return {
        "outside": torch.grid_sampler(x[:, None], grid, 1, 0, False),
        "border": torch.grid_sampler(x[:, None], grid, 0, 1, False),
    }


model = load(shardc.export(Apply(warp_by_holes), example, scratch("holes")))
compare("NaN in a grid", model(*example), warp_by_holes(*example))
# CHECK-NEXT: NaN in a grid: ok

beyond = Apply(lambda x: x[0].as_strided((30,), (1,)))
refused("beyond", shardc.export, beyond, example, scratch("beyond"))
# CHECK: as_strided: a view of memory outside its tensor
# CHECK-NEXT: at {{.*}}.py:

with torch.device("meta"):
    windows = Apply(lambda x: x * windows.w.as_strided((3,), windows.w.stride()))
    windows.w = torch.nn.Parameter(torch.ones(5))
refused("strides of a stand-in", shardc.export, windows, example, scratch("beyond"))
# CHECK: as_strided: a view of an expanded tensor or of a parameter
