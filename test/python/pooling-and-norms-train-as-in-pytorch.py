# Values, gradients and running statistics on 3 ranks, with the batch or a side of the image sharded.
# REQUIRES: torch
# RUN: %python %s %t | FileCheck %s

import copy

import shardc
import torch
import torch.nn.functional as F
from pytorch_checks import compare, load, randomized, scratch
from torch import nn

POOLS = {
    "max": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "dilated": lambda x: F.max_pool3d(x, (2, 2, 3), 1, (1, 0, 1), (1, 2, 2)),
    "line": lambda x: F.max_pool1d(x[0], 4, 3, 2),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    "inner_average": lambda x: F.avg_pool2d(x, (2, 5), (1, 2), (1, 2), count_include_pad=False),
    "divisor": lambda x: F.avg_pool3d(x, 2, 1, divisor_override=3),
    "adaptive_average": lambda x: F.adaptive_avg_pool2d(x, (3, 4)),
    "enlarging_average": lambda x: F.adaptive_avg_pool1d(x[0], 13),
    "adaptive_max": lambda x: F.adaptive_max_pool2d(x, (3, 4)),
    "global_max": lambda x: F.adaptive_max_pool2d(x, 1),
    "power": lambda x: F.lp_pool2d(x + 0.5, 2, 3, 2),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d_with_indices(x, 2), 2, output_size=(7, 9)),
    "unfold": lambda x: F.unfold(x, (2, 3), (2, 1), 1, 2),
    "fold": lambda x: F.fold(x.flatten(2), (7, 9), (2, 3), padding=1, stride=1, dilation=(2, 1)),
    "local_response": lambda x: F.local_response_norm(x, 3, alpha=0.5),
}


class Pools(nn.Module):
    """Each function has an image of its own, with many ties."""

    def __init__(self):
        super().__init__()
        self.images = nn.ParameterDict({name: torch.randn(4, 6, 7, 9).round() for name in POOLS})

    def forward(self, scale):
        results = [f(self.images[name]) for name, f in POOLS.items()]
        return sum(
            (y * scale + y.shape[-1] * 0.1).sin().flatten().cumsum(0).mean() for y in results
        )


class Norms(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.randn(4, 6, 7, 9) + 100)
        self.layers = nn.ModuleList(
            [
                nn.Sequential(nn.BatchNorm2d(6), nn.ReLU(inplace=True)),
                nn.BatchNorm2d(6, momentum=None),
                nn.BatchNorm2d(6, affine=False, track_running_stats=False),
                nn.SyncBatchNorm(6),
                nn.InstanceNorm2d(6, affine=True, track_running_stats=True),
                nn.InstanceNorm2d(6),
                nn.GroupNorm(2, 6),
                nn.utils.parametrizations.weight_norm(nn.Linear(9, 9)),
            ]
        )

    def forward(self, x):
        return sum((layer(x + self.shift) * x).mean() for layer in self.layers)


def check_training(title, model, batches, shardings):
    """With a first beta of 0, AdamW's first moment is the gradient."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, betas=(0.0, 0.9))
    options = {"optimizer": optimizer, "mesh": {"x": 3}, "shardings": shardings}
    trainer = load(shardc.export(model, (batches[0],), scratch(title), **options))
    for batch in batches:
        got = trainer(batch)
        model.zero_grad()
        wanted = {"loss": model(batch)}
        wanted["loss"].backward()
    wanted |= {f"{name}.exp_avg": x.grad for name, x in model.named_parameters()}
    wanted |= {name: x for name, x in model.named_buffers() if x.any()}
    got |= {name: trainer.state(name) for name in wanted.keys() - {"loss"}}
    compare(title, got, wanted)


pools, norms, batches = Pools(), randomized(Norms()).train(), torch.randn(2, 4, 6, 7, 9)
check_training("pools by rows", pools, [torch.tensor(0.7)], {"images.*": (None, None, "x", None)})
# CHECK: pools by rows: ok
check_training("norms by samples", norms, batches, {"x": ("x", None, None, None)})
# CHECK-NEXT: norms by samples: ok
check_training("norms by rows", norms, batches, {"x": (None, None, "x", None)})
# CHECK-NEXT: norms by rows: ok


class Indices(nn.Module):
    def forward(self, x):
        results = {
            "max": F.max_pool2d_with_indices(x, 3, 2, 1, ceil_mode=True),
            "line": F.max_pool1d_with_indices(x[0], 2, 1, 1, 2),
            "adaptive": F.adaptive_max_pool2d_with_indices(x, (3, 4)),
        }
        return {f"{name}{i}": y for name, pair in results.items() for i, y in enumerate(pair)}


x = torch.tensor([-torch.inf] * 8 + [0, 1, 1, torch.nan])[torch.randint(12, (2, 3, 7, 9))]
options = {"mesh": {"x": 3}, "shardings": {"x": (None, None, None, "x")}}
compare(
    "indices", load(shardc.export(Indices(), (x,), scratch("indices"), **options))(x), Indices()(x)
)
# CHECK-NEXT: indices: ok
