# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
from data_dependent_ops import FUNCTIONS, DataDependentOps
from parallel_checks import agree, gradients, make_mesh, on_ranks, twins, whole


class Noise(torch.nn.Module):
    def forward(self, x):
        return torch.randn_like(x) + torch.randint_like(x, 3) + torch.multinomial(x, 1)


def main():
    mesh, n = make_mesh(tp=2), torch.randint(6, (4, 6))
    cuts = [("tp", None, None), (None, "tp", None), (None, None, "tp")]
    shardings = {name: cuts[i % 3] for i, name in enumerate(FUNCTIONS)}
    found = []
    for model in twins(DataDependentOps(), (n,), mesh=mesh, shardings=shardings):
        results = model(n)
        results["loss"].backward()
        found.append(results | {f"{name}.grad": x for name, x in gradients(model).items()})
    agree("ops", *found)
    # CHECK: ops: ok

    x, draws = torch.ones(5, 7), []
    for cut in ("tp", None), (None, "tp"):
        model = shardc.parallelize(Noise(), (x,), mesh=mesh, shardings={"x": cut})
        torch.manual_seed(1)
        draws.append({"first": whole(model(x)), "second": whole(model(x))})
    agree("draws", *draws)
    assert (draws[0]["first"] != draws[0]["second"]).all()
    # CHECK-NEXT: draws: ok


on_ranks(2, main)
