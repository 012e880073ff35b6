# REQUIRES: transformers
# RUN: rm -rf %t && %python %s %t | FileCheck %s

from unittest import mock

import shardc
import torch
import torch.distributed as dist
from parallel_checks import agree, gradients, make_mesh, on_ranks, twins, whole
from tiny_experts import tiny

model = tiny("mixtral", output_router_logits=True).train()
ids = torch.randint(3, 50, (4, 5))
# At this size, tokens are cheaper to send than to gather.
sizes = {"hidden_size": 512, "intermediate_size": 256, "num_experts_per_tok": 1}
layer, x = (
    tiny("qwen3_moe", **sizes, moe_intermediate_size=256, num_experts=7, norm_topk_prob=False)
    .model.layers[0]
    .mlp,
    torch.randn(5, 256, 512),
)


def compare_gradients(title, nets, loss_of):
    outcomes = []
    for net in nets:
        (loss := loss_of(net)).backward()
        outcomes.append(gradients(net) | {"loss": loss})
    agree(title, *outcomes)


def main():
    mesh = make_mesh(x=3)
    nets = twins(
        model, (ids,), kwargs={"labels": ids}, mesh=mesh, shardings=shardc.tp_plan(model, "x")
    )
    compare_gradients("tp", nets, lambda net: net(ids, labels=ids).loss)

    shardings = dict.fromkeys(["hidden_states", "result0", "experts.*"], ("x", None, None))
    nets = twins(layer, (x,), mesh=mesh, shardings=shardings)
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
        compare_gradients("tokens travel", nets, lambda net: whole(net(x)).square().mean())
    print("exchanges:", exchange.call_count)


on_ranks(3, main)
# CHECK: tp: ok
# CHECK: tokens travel: ok
# The indices, the tokens, the results, and the results' gradient.
# CHECK: exchanges: 4
