# REQUIRES: transformers
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import copy

import shardc
import torch
import transformers
from pytorch_checks import compare, load, refused, scratch
from safetensors.torch import load_file, save_file
from tiny_experts import tiny

ids = torch.randint(3, 50, (3, 5))


def infer(title, model, reference=None, **options):
    options = {"mesh": {"tp": 3}, "shardings": shardc.tp_plan(model)} | options
    with load(shardc.export(model, (ids,), scratch(title), **options)) as running:
        compare(title, running(ids), (reference or model)(ids))


infer("batched", tiny("mixtral", experts_implementation="batched_mm"))
infer("eager", tiny("mixtral", experts_implementation="eager"))
infer("whole llama4", tiny("llama4_text"))
# CHECK: batched: ok
# CHECK: eager: ok
# CHECK: whole llama4: ok

# Llama 4 is written with every expert multiplying every token.
layer, x = tiny("llama4_text").model.layers[0].feed_forward, torch.randn(2, 5, 32)
path = shardc.export(layer, (x,), scratch("llama4"))
with load(path) as running:
    compare("llama4", running(x), dict(zip(["result0", "result1"], layer(x), strict=True)))
print("MFLOP:", shardc.explain(path)["flops"] / 1e6)
# CHECK: llama4: ok
# Ten tokens have a router, a shared expert, and two of six others.
# CHECK: MFLOP: 0.28

# The checkpoint has a tensor for each of eleven experts, whose names do not sort as numbers do.
model = tiny("mixtral", num_local_experts=11)
model.save_pretrained(saved := scratch("saved"))
with torch.device("meta"):
    empty = transformers.AutoModelForCausalLM.from_config(model.config).eval()
infer("checkpoint", empty, model, checkpoint=saved)
tensors = load_file(saved / "model.safetensors")
save_file({k: x for k, x in tensors.items() if ".3.w2" not in k}, saved / "model.safetensors")
refused("an expert too few", infer, "short", empty, checkpoint=saved)
# CHECK: checkpoint: ok
# CHECK: an expert too few: {{.*}} the parts of {{.*}}down_proj{{.*}} make the shape (10, 32, 48)

# Experts with biases train on tokens that travel, with the load-balancing loss.
sizes = {"hidden_size": 128, "intermediate_size": 128}
model = tiny("gpt_oss", **sizes, output_router_logits=True, router_aux_loss_coef=0.5).train()
ids = torch.randint(3, 50, (4, 128))
eager = copy.deepcopy(model)
(loss := eager(ids, labels=ids).loss).backward()
path = shardc.export(
    model,
    (ids,),
    scratch("training"),
    kwargs={"labels": ids},
    mesh={"ep": 4},
    shardings={"input_ids": ("ep", None), "labels": ("ep", None), "*.experts.*": ("ep", ...)},
    optimizer=torch.optim.AdamW(model.parameters(), betas=(0.0, 0.9)),
)
with load(path) as running:
    got = {"loss": running(ids, labels=ids)["loss"]}
    got |= {name: running.state(f"{name}.exp_avg") for name, _ in eager.named_parameters()}
wanted = {name: x.grad for name, x in eager.named_parameters()}
compare("training", got, wanted | {"loss": loss})
print(
    "exchanges:",
    [c["kind"] for c in shardc.explain(path)["collectives"]].count("ragged_all_to_all"),
)
# CHECK: training: ok
# CHECK: exchanges: 5
