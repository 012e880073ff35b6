# These families have no `experts_implementation`.
# REQUIRES: transformers
# RUN: rm -rf %t && %python %s %t 2>&1 | FileCheck %s --implicit-check-not='def forward'

import copy

import shardc
import torch
import transformers
from pytorch_checks import compare, load, randomized, refused, scratch

ids = torch.randint(3, 50, (3, 5))
config = transformers.DbrxConfig(
    vocab_size=50,
    d_model=16,
    n_heads=4,
    n_layers=1,
    use_cache=False,
    attn_config={"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
    ffn_config={"hidden_size": 16, "ffn_hidden_size": 16, "moe_num_experts": 5, "moe_top_k": 2},
)
model = randomized(transformers.DbrxForCausalLM(config))
eager = copy.deepcopy(model)
(loss := eager(ids, labels=ids).loss).backward()
path = shardc.export(
    model,
    (ids,),
    scratch("dbrx"),
    kwargs={"labels": ids},
    mesh={"tp": 3},
    shardings=shardc.tp_plan(model),
    optimizer=torch.optim.AdamW(model.parameters(), betas=(0.0, 0.9)),
)
with load(path) as running:
    got = {"loss": running(ids, labels=ids)["loss"]}
    got |= {name: running.state(f"{name}.exp_avg") for name, _ in eager.named_parameters()}
compare("dbrx", got, {name: x.grad for name, x in eager.named_parameters()} | {"loss": loss})
# CHECK: dbrx: ok

path = shardc.export(model.transformer.blocks[0].ffn, (torch.randn(4, 250, 16),), scratch("layer"))
print("MFLOP:", shardc.explain(path)["flops"] / 1e6)
# A thousand tokens have a router, and three products for each of two experts.
# CHECK: MFLOP: 3.{{[23]}}

sizes = {"vocab_size": 50, "d_model": 16, "d_kv": 4, "d_ff": 32, "num_heads": 4, "num_experts": 4}
config = transformers.SwitchTransformersConfig(**sizes, num_layers=2, num_sparse_encoder_layers=1)
switch = transformers.SwitchTransformersEncoderModel(config).eval()
refused("switch", shardc.export, switch, (ids, torch.ones_like(ids)), scratch("switch"))
# CHECK: switch: SwitchTransformersSparseMLP is not supported


class Loop(torch.nn.Module):
    def forward(self, x):
        return sum(x[index] for index in x.nonzero())


refused("loop", shardc.export, Loop(), (ids,), scratch("loop"))
# CHECK: loop: torch.export cannot trace forward
