# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
from parallel_checks import make_mesh, on_ranks
from pytorch_checks import refused

x = torch.ones(2, 4)


def main():
    mesh = make_mesh(dp=2)

    def parallelize(model, args=(x,), fsdp="dp", **options):
        return shardc.parallelize(model, args, mesh=mesh, fsdp=fsdp, **options)

    model = torch.nn.Linear(4, 4)
    refused("batch", lambda: parallelize(model, {"input": x}))
    refused("flag", lambda: parallelize(model, fsdp=True))
    refused("link", lambda: parallelize(model, links={"dp": 12.5}))
    refused("name", lambda: parallelize(model, shardings={"wieght": ("dp", None)}))
    # CHECK: batch: {{.*}} pass a dictionary as kwargs=
    # CHECK-NEXT: flag: fsdp takes the name of an axis of the mesh {'dp': 2}, not True
    # CHECK-NEXT: link: links gives each axis a latency {{.*}}, not {'dp': 12.5}
    # CHECK-NEXT: name: {{.*}} 'wieght': the nearest names are ['weight',

    normed = torch.nn.utils.weight_norm(torch.nn.Linear(4, 4))
    nested = torch.nn.Sequential(torch.nn.utils.spectral_norm(torch.nn.Linear(4, 4)))
    refused("weight", parallelize, normed)
    refused("spectral", parallelize, nested)
    # CHECK-NEXT: weight: the module uses {{.*}}: use torch.nn.utils.parametrizations.weight_norm
    # CHECK-NEXT: spectral: 0 uses {{.*}}: use torch.nn.utils.parametrizations.spectral_norm

    print(type(parallelize(model, shardings={"result0": (None, None)})(x)))
    # CHECK-NEXT: <class 'torch.Tensor'>


on_ranks(2, main)
