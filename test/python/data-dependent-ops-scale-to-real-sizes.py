# Plans for real sizes on 8 ranks: the MiB that a rank sends, and those that it needs besides its
# inputs and outputs.
# REQUIRES: torch
# RUN: %python %s %t

import shardc
import torch
import torch.nn.functional as F
from pytorch_checks import scratch

MIB = 1 << 20
ROWS = ("tp", ...)


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


def floats(*shape):
    return torch.empty(shape, device="meta")


def integers(*shape):
    return floats(*shape).long()


def check(name, function, x, y, shardings, sent, memory):
    exported = shardc.export(
        Apply(function), (x, y), scratch(name), mesh={"tp": 8}, shardings=shardings
    )
    plan = shardc.explain(exported)
    found = plan["bytes_sent"] / MIB, plan["temporary_bytes"] / MIB
    assert found[0] <= sent and found[1] <= memory, (name, found)


def nodes(x, y):
    index = y[:, None].expand_as(x)
    return x.new_zeros(10000, 64).scatter_reduce(0, index, x, "mean", include_self=False)


def image_tokens(x, y):
    return x.masked_scatter((x[..., :1] > 0).expand_as(x), y)


def alignment(x, y):
    return F.ctc_loss(x, y, torch.full((64,), 1500), (y > 0).sum(1))


check(
    "warp",
    lambda x, y: F.grid_sample(x, y, align_corners=False),
    floats(16, 64, 256, 256),
    floats(16, 256, 256, 2),
    {"x": ROWS, "y": ROWS},
    0,
    16,
)
check("buckets", torch.bucketize, floats(1 << 24), floats(100000), {"x": ROWS}, 0, 64)
check(
    "bags",
    lambda x, y: F.embedding_bag(y, x, mode="sum"),
    floats(10**7, 128),
    integers(4096, 100),
    {"x": ("tp", None)},
    4,
    256,
)
check("nodes", nodes, floats(10**6, 64), integers(10**6), {"x": ("tp", None), "y": ROWS}, 8, 16)
check(
    "image_tokens",
    image_tokens,
    floats(8, 4096, 4096),
    floats(4608, 4096),
    {"x": ("tp", None, None)},
    1,
    1,
)
check(
    "distances",
    lambda x, y: torch.cdist(x, y, p=1),
    floats(8192, 512),
    floats(8192, 512),
    {"x": ROWS},
    0,
    1,
)
check(
    "sampling",
    lambda x, y: torch.multinomial((x / y).softmax(-1), 1),
    floats(64, 128256),
    floats(),
    {"x": (None, "tp")},
    1,
    8,
)
check(
    "chunks",
    lambda x, y: x.as_strided((96, 15, 512, 64), (4096 * 64, 256 * 64, 64, 1)) * y,
    floats(96, 4096, 64),
    floats(),
    {"x": ROWS},
    0,
    1,
)
check(
    "thumbnails",
    lambda x, y: F.interpolate(x, (224, 224), mode="bicubic", antialias=True) * y,
    floats(8, 3, 2160, 3840),
    floats(),
    {"x": ROWS},
    0,
    16,
)
check("ctc", alignment, floats(1500, 64, 5000), integers(64, 200), {"x": (None, "tp", None)}, 1, 32)
