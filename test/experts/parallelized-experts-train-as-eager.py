# REQUIRES: transformers
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
from parallel_checks import agree, gradients, make_mesh, on_ranks, twins
from tiny_experts import tiny

model = tiny("mixtral", hidden_size=256, intermediate_size=256, output_router_logits=True).train()
ids = torch.randint(3, 50, (5, 32))
TRAVELLING = {"input_ids": ("x", None), "labels": ("x", None), "*.experts.*": ("x", None, None)}


def main():
    mesh = make_mesh(x=3)  # for five sequences and five experts
    for title, shardings in {"tokens travel": TRAVELLING, "tp": shardc.tp_plan(model, "x")}.items():
        ours, eager = twins(model, (ids,), kwargs={"labels": ids}, mesh=mesh, shardings=shardings)
        outcomes = []
        for net in (ours, eager):
            (loss := net(ids, labels=ids).loss).backward()
            outcomes.append(gradients(net) | {"loss": loss})
        agree(title, *outcomes)
        with torch.profiler.profile() as profile:
            ours(ids, labels=ids).loss.backward()
        print(
            "exchanges:",
            [event.name for event in profile.events()].count("shardc::ragged_all_to_all"),
        )


on_ranks(3, main)
# CHECK: tokens travel: ok
# CHECK-NEXT: exchanges: 5
# CHECK: tp: ok
