# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import subprocess

import shardc
import torch
from pytorch_checks import compare, load, randomized, refused, scratch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim

MESH = {"tp": 2}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 4)
        self.head = nn.Linear(4, 11)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return {"logits": self.head(self.table(ids))}


tied, ids = randomized(Tied()), torch.randint(11, (2, 3))
by_row = {"mesh": MESH, "shardings": {"head.weight": ("tp", None)}}

# A tied weight is stored once, and is sharded under either name. Ops keep their Python lines.
exported = shardc.export(tied, (ids,), scratch("tied"), **by_row)
print(sorted(load_file(exported.with_name("weights.safetensors"))))
print(exported.read_text())
# CHECK: ['head.bias', 'table.weight']
# CHECK: {spmd.name = "ids"}
# CHECK: {spmd.name = "table.weight", spmd.sharding = #spmd.sharding<[{"tp"}, {}]>, spmd.frozen}
# CHECK: spmd.einsum {{.*}} loc([[HEAD:#loc[0-9]+]])
# CHECK: [[HEAD]] = loc("head"("{{.*}}export-keeps-the-modules-meaning.py":[[#@LINE-14]]:0))

# Sizes vary between their bounds.
sizes = ({0: Dim("batch", max=5), 1: Dim("seq", max=7)},)
varying = load(shardc.export(tied, (ids,), scratch("varying"), dynamic_shapes=sizes, **by_row))
for shape in ((1, 1), (5, 7), (3, 2)):
    sample = torch.randint(11, shape)
    compare(shape, varying(sample), tied(sample))
refused("over the bound", varying, torch.randint(11, (2, 8)))
# CHECK: (1, 1): ok
# CHECK-NEXT: (5, 7): ok
# CHECK-NEXT: (3, 2): ok
# CHECK-NEXT: over the bound: {{.*}}seq{{.*}}7

# A model on the meta device takes its values from a checkpoint, here one in f16.
checkpoint = scratch() / "halves.safetensors"
save_file({"head.weight": tied.head.weight.half(), "head.bias": tied.head.bias.half()}, checkpoint)
with torch.device("meta"):
    hollow = Tied()
exported = shardc.export(hollow, (ids,), scratch("meta"), checkpoint=checkpoint, **by_row)
compare("from a checkpoint", load(exported)(ids), tied.half().float()(ids))
# CHECK-NEXT: from a checkpoint: ok

# Exporting again leaves nothing of that behind.
compare(
    "exported again", load(shardc.export(randomized(tied), (ids,), scratch("meta")))(ids), tied(ids)
)
# CHECK-NEXT: exported again: ok


class Likelihood(Tied):
    def forward(self, ids):
        logits = super().forward(ids)["logits"]
        return nn.functional.nll_loss(logits.log_softmax(-1).flatten(0, 1), ids.flatten())


# A loss that is spelt in two steps is one op, so that it can run in chunks.
model = shardc.export(Likelihood(), (ids,), scratch("likelihood"))
passes = ["--spmd-simplify", "--spmd-recognize"]
text = subprocess.check_output(["shardc-opt", model, *passes], text=True)
print("one loss:", "spmd.cross_entropy" in text and "spmd.log_softmax" not in text)
# CHECK-NEXT: one loss: True


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(5))

    def add(self, x):
        self.total[1:] += x
        return x.sum()

    def forward(self):
        return self.total * 2


# Methods become functions, which share the buffers that they update.
entries = {"add": shardc.Entry((torch.ones(4),), method="add"), "doubled": shardc.Entry()}
tally = load(
    shardc.export(Tally(), entries, scratch("tally"), mesh=MESH, shardings={"total": ("tp",)})
)
for _ in range(2):
    tally["add"]([1, 2, 3, 4])
print("state:", tally["doubled"]()["result0"].tolist())
# CHECK-NEXT: state: [2.0, 6.0, 10.0, 14.0, 18.0]


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("flags", torch.tensor([0, 2, 4]))
        self.register_buffer("small", torch.full((3,), 1e-3, dtype=torch.float16))

    def forward(self, x):
        return {"unset": self.flags.logical_not_(), "scaled": self.small.mul_(x)}


# An op in place computes as its plain form does, and then takes its tensor's type.
large = torch.full((3,), 1e6)
updating = load(shardc.export(InPlace(), (large,), scratch("in place")))
compare("in place", updating(large), InPlace()(large))
# CHECK-NEXT: in place: ok

overlapping = InPlace()
overlapping.small = overlapping.flags.view(torch.float16)[-3:]
refused("overlap", shardc.export, overlapping, (large,), scratch("refused"))
# CHECK-NEXT: overlap: flags and small overlap in memory, and one is updated

# Tensors that only interleave have nothing in common.
interleaved = InPlace()
interleaved.flags = torch.zeros(6, dtype=torch.int64)[::2]
interleaved.small = interleaved.flags._base.view(torch.float16)[4::8]
shardc.export(interleaved, (large,), scratch("interleaved"))


class Centred(nn.Module):
    def forward(self, x):
        return {"y": x + (x.shape[0] - 6) // 2}


# Arithmetic on sizes is Python's, also below zero.
sizes = [[Dim("n", max=9)]]
centred = load(shardc.export(Centred(), (torch.ones(8),), scratch("floor"), dynamic_shapes=sizes))
compare("floor", centred(torch.ones(3)), Centred()(torch.ones(3)))
# CHECK-NEXT: floor: ok


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] % 2 == 0 else x


# A graph that holds for only some of the sizes is refused.
for size in (Dim("n", max=9), Dim.DYNAMIC(max=9)):
    refused(
        "even", shardc.export, Branching(), (torch.ones(4),), scratch(), dynamic_shapes=[[size]]
    )
# CHECK-NEXT: even: the traced graph needs (n % 2) == 0, but the bounds allow n = 3
# CHECK-NEXT: even: the traced graph needs (x_0 % 2) == 0, but the bounds allow x_0 = 3


class Exotic(nn.Module):
    def forward(self, x):
        y = torch.linalg.cholesky_ex(x).L
        return y + torch.special.airy_ai(x)


# One error lists every op that is not supported.
refused("exotic", shardc.export, Exotic(), (torch.eye(2),), scratch("refused"))
# CHECK-NEXT: exotic: the model uses ops that shardc does not support:
# CHECK-NEXT: linalg_cholesky_ex
# CHECK-NEXT: at {{.*}}.py:[[#@LINE-8]]
# CHECK-NEXT: special_airy_ai
# CHECK-NEXT: at {{.*}}.py:[[#@LINE-9]]

for title, options in {
    "axis": {"shardings": {"ids": ("dp", None)}},
    "rank": {"shardings": {"head.weight": ("tp",)}},
    "twice": {"shardings": {"head.weight": ("tp", "tp")}},
    "typo": {"shardings": {"*.wieght": ("tp", None)}},
    "untied": {"shardings": {"head.weight": ("tp", None), "table.weight": (None, "tp")}},
    "unbounded": {"dynamic_shapes": ({1: Dim("seq")},)},
    "output": {"outputs": ["loss"]},
    "option": {"sharding": {}},
}.items():
    refused(title, shardc.export, tied, (ids,), scratch("refused"), mesh=MESH, **options)
print("left behind:", list(scratch("refused").iterdir()))
# CHECK-NEXT: axis: sharding 'ids' of ids: the mesh {'tp': 2} has no axis 'dp'
# CHECK-NEXT: rank: sharding 'head.weight' of head.weight: ('tp',) does not fit a tensor of 2 dimensions
# CHECK-NEXT: twice: {{.*}} axis 'tp' is used twice
# CHECK-NEXT: typo: no parameter, buffer, input or output matches the sharding of '*.wieght'
# CHECK-NEXT: untied: table.weight and head.weight are one tied tensor, but have different shardings
# CHECK-NEXT: unbounded: dimension 1 of ids has no bound: give its Dim a max
# CHECK-NEXT: output: the model has no output 'loss', but logits
# CHECK-NEXT: option: export has no option sharding
# CHECK-NEXT: left behind: []

sparse = torch.nn.Linear(2, 2)
sparse.register_buffer("edges", torch.eye(2).to_sparse())
refused("sparse", shardc.export, sparse, (torch.ones(2),), scratch("sparse"))
# CHECK-NEXT: sparse: edges is sparse, which shardc does not support
