# REQUIRES: transformers
# RUN: %python %s %t | FileCheck %s

import shardc
import torch
import transformers
from pytorch_checks import compare, load, refused, scratch

STEPS = 20


def gpt2(layers, dropout):
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    sizes = {"n_embd": 48, "n_head": 6, "vocab_size": 211, "n_positions": 16}
    config = transformers.GPT2Config(
        n_layer=layers, bos_token_id=0, eos_token_id=0, **sizes, **rates
    )
    return transformers.GPT2LMHeadModel(config).train()


def export_step(model, name, optimizer, **options):
    return shardc.export(
        model,
        (batches[0],),
        scratch(name),
        kwargs={"labels": batches[0]},
        optimizer=optimizer,
        mesh={"dp": 2, "tp": 2},
        shardings=shardc.tp_plan(model) | {"input_ids": ("dp", None)},
        **options,
    )


def follow(title, trainer, steps):
    got = [trainer(batches[step], batches[step], 1 - step / 40) for step in steps]
    curves = {
        f"{name}{step}": x
        for step, result in zip(steps, got, strict=True)
        for name, x in result.items()
    }
    names = [f"{name}{step}" for step in steps for name in ("loss", "grad_norm")]
    compare(title, curves, {name: wanted[name] for name in names}, 1e-3)


# Few distinct tokens, so that there is something to learn.
batches = torch.randint(16, (STEPS, 4, 16)) * 13
model = gpt2(layers=2, dropout=0)
groups = [
    {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
]
optimizer = torch.optim.AdamW(groups, lr=5e-3)
exported = export_step(model, "gpt2", optimizer, max_grad_norm=1.0, scheduled=True)

wanted, schedule = {}, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 40)
for step, ids in enumerate(batches):
    optimizer.zero_grad()
    wanted[f"loss{step}"] = model(ids, labels=ids).loss
    wanted[f"loss{step}"].backward()
    wanted[f"grad_norm{step}"] = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
assert wanted["loss19"] < wanted["loss0"] - 1 and wanted["grad_norm0"] > 1

trainer, saved = load(exported), scratch() / "half-way.safetensors"
follow("first half", trainer, range(10))
trainer.save_state(saved)
follow("second half", trainer, range(10, 20))
# CHECK: first half: ok
# CHECK-NEXT: second half: ok

resumed = load(exported, saved, mesh={"dp": 1, "tp": 3})
follow("resumed on tp=3", resumed, range(10, 20))
# CHECK-NEXT: resumed on tp=3: ok

name = "transformer.h.1.mlp.c_fc.weight"
compare("trained weight", {name: resumed.state(name)}, {name: model.state_dict()[name]}, 1e-3)
print(
    "moments:",
    resumed.shard_shape(f"{name}.exp_avg", 0),
    resumed.shard_shape(f"{name}.exp_avg_sq", 0),
)
# CHECK-NEXT: trained weight: ok
# CHECK-NEXT: moments: (48, 64) (48, 64)

# Batch and length vary, a second function sees the trained weights, and moments lie over dp too.
model = gpt2(layers=1, dropout=0)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
sizes = {0: torch.export.Dim("batch", max=4), 1: torch.export.Dim("seq", max=16)}
example = {"input_ids": batches[0], "labels": batches[0]}
options = {"kwargs": example, "dynamic_shapes": dict.fromkeys(example, sizes), "outputs": ["loss"]}
entries = {"train": shardc.Entry(optimizer=optimizer, **options), "test": shardc.Entry(**options)}
shardings = shardc.tp_plan(model) | {
    "input_ids": ("dp", None),
    "*.c_fc.weight.exp_avg*": ("dp", "tp"),
}
trainer = load(
    shardc.export(model, entries, scratch("varying"), mesh={"dp": 2, "tp": 2}, shardings=shardings)
)
for ids in (batches[1, :3, :5], batches[2, :1, :2], batches[3]):
    trainer["train"](ids, ids)
    optimizer.zero_grad()
    model(ids, labels=ids).loss.backward()
    optimizer.step()
compare("varying sizes", trainer["test"](ids, ids), {"loss": model(ids, labels=ids).loss})
print("moments:", trainer.shard_shape("transformer.h.0.mlp.c_fc.weight.exp_avg", 0))
# CHECK-NEXT: varying sizes: ok
# CHECK-NEXT: moments: (24, 96)

# With a learning rate of 0, only dropout makes the losses of one batch differ.
model = gpt2(layers=1, dropout=0.3)
exported = export_step(model, "dropout", torch.optim.AdamW(model.parameters(), lr=0))
losses = []
for mesh in ({"dp": 1, "tp": 1}, {"dp": 2, "tp": 3}):
    trainer = load(exported, mesh=mesh)
    losses.append({step: trainer(batches[0], batches[0])["loss"] for step in range(3)})
compare("dropout on another mesh", *losses, 1e-5)
print("distinct draws:", len({loss.item() for loss in losses[0].values()}))
# CHECK-NEXT: dropout on another mesh: ok
# CHECK-NEXT: distinct draws: 3


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = torch.nn.Linear(4, 1), torch.nn.Linear(4, 1)

    def forward(self, x, side):
        return getattr(self, side)(x).square().mean()


# A parameter counts only its own steps, as where two networks take turns.
model, x = Pair(), torch.randn(3, 4)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
entries = {side: shardc.Entry((x, side), optimizer=optimizer) for side in ("left", "right")}
trainer = load(shardc.export(model, entries, scratch("pair")))
for side in ("left", "left", "right", "left"):
    trainer[side](x)
    optimizer.zero_grad()
    model(x, side).backward()
    optimizer.step()
compare("in turns", {name: trainer.state(name) for name in model.state_dict()}, model.state_dict())
# CHECK-NEXT: in turns: ok

entries["other"] = shardc.Entry((x, "left"), optimizer=torch.optim.AdamW(model.parameters()))
refused("two optimizers", shardc.export, model, entries, scratch("pair"))
# CHECK-NEXT: two optimizers: left.weight has several optimizers, in left and other
