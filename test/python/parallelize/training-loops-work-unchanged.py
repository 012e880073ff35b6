# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import copy

import shardc
import torch
import torch.distributed as dist
import torch.nn.functional as F
from parallel_checks import agree, gradients, make_mesh, on_ranks, twins, whole
from pytorch_checks import refused
from torch import nn
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.utils.checkpoint import checkpoint


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.unused = nn.Linear(6, 9), nn.Linear(9, 6), nn.Linear(2, 2)
        self.a, self.b = nn.Parameter(torch.randn(6)), nn.Parameter(torch.randn(6))
        self.dropout = nn.Dropout(0.0)
        self.register_buffer("mean", torch.zeros(6))

    def forward(self, x):
        hidden = checkpoint(
            lambda x: self.dropout(self.up(x).relu()), x - self.mean, use_reentrant=False
        )
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)
        return F.mse_loss(self.down(hidden).float() + (self.a + self.b), x)


MEGATRON = {"up.weight": ("tp", None), "down.weight": (None, "tp")}
start, x = Regressor(), torch.randn(4, 6)


def steps(model, optimizer, scaler):
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    for _ in range(3):
        for part in (x, x.flip(1)):  # Gradients accumulate.
            loss = model(part)
            loss /= 2
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        optimizer.zero_grad()
    return model.state_dict() | {"norm": norm}


def main():
    mesh = make_mesh(tp=2)
    model, plain = twins(start, (x,), mesh=mesh, shardings=MEGATRON)
    print(type(model).__name__, list(model.state_dict()) == list(plain.state_dict()))
    print(model.up.weight.placements, model.unused.weight.placements, type(model.mean).__name__)
    # CHECK: Regressor True
    # CHECK-NEXT: (Shard(dim=0),) (Replicate(),) Tensor

    for title, kind, options, scales in [
        ("SGD", torch.optim.SGD, {"momentum": 0.9}, False),
        ("foreach", torch.optim.AdamW, {"foreach": True}, False),
        ("fused", torch.optim.AdamW, {"fused": True}, False),
        ("GradScaler", torch.optim.SGD, {}, True),
    ]:
        states = (
            steps(
                m,
                kind(m.parameters(), lr=0.05, **options),
                torch.amp.GradScaler("cpu", enabled=scales),
            )
            for m in (model, plain)
        )
        agree(title, *states)
    # CHECK-NEXT: SGD: ok
    # CHECK-NEXT: foreach: ok
    # CHECK-NEXT: fused: ok
    # CHECK-NEXT: GradScaler: ok

    def check(title, run, **options):
        agree(title, *({"loss": run(m)} | gradients(m) for m in (model, plain)), **options)

    def step(m, x=x):
        loss = m(x)
        loss.backward()
        return loss

    def twice(m):
        loss = m(x) + m(2 * x)
        loss.backward(retain_graph=True)
        loss.backward()
        return loss

    check("two calls, and two backward passes", twice)
    check("another shape", lambda m: step(m, x[:3]))
    check("autocast", torch.autocast("cpu", torch.bfloat16)(step), tolerance=2e-2)
    check("eval", torch.no_grad()(lambda m: m.eval()(x)))
    check("inference mode", torch.inference_mode()(lambda m: m(x)))
    check(
        "within a checkpoint",
        lambda m: step(lambda x: checkpoint(m, x, use_reentrant=False), x[:2]),
    )
    check("train", lambda m: step(m.train()))
    # CHECK-NEXT: two calls, and two backward passes: ok
    # CHECK-NEXT: another shape: ok
    # CHECK-NEXT: autocast: ok
    # CHECK-NEXT: eval: ok
    # CHECK-NEXT: inference mode: ok
    # CHECK-NEXT: within a checkpoint: ok
    # CHECK-NEXT: train: ok

    def input_gradient(m, sharded=False):
        given = (distribute_tensor(x, mesh, [Shard(0)]) if sharded else x.clone()).requires_grad_()
        step(m, given)
        assert isinstance(given.grad, DTensor) == sharded
        return given.grad

    for m in (model, plain):
        m.up.requires_grad_(False)
    check("frozen layer, input with a gradient", input_gradient)
    check("DTensor input", lambda m: input_gradient(m, m is model))
    # CHECK-NEXT: frozen layer, input with a gradient: ok
    # CHECK-NEXT: DTensor input: ok

    compiled = []

    def backend(graph, _inputs):
        compiled.append(graph)
        return graph.forward

    for m in (model, plain):
        m.up.requires_grad_(True)
    fast = torch.compile(model, backend=backend, fullgraph=True)
    check(
        "torch.compile", lambda m: step(fast if m is model else m) + step(fast if m is model else m)
    )
    print(len(compiled), "graphs")
    check("within a compiled function", lambda m: torch.compile(step, backend="eager")(m))
    # CHECK-NEXT: torch.compile: ok
    # CHECK-NEXT: 2 graphs
    # CHECK-NEXT: within a compiled function: ok

    def changed_copy(m):
        other = copy.deepcopy(m)
        other.a.detach().zero_()
        return other(x)

    check("a copy has its own weights", changed_copy)
    # CHECK-NEXT: a copy has its own weights: ok

    # The loss is quadratic in `down`, so a central difference under one mask gives its gradient.
    model.eval().dropout.train().p = 0.5

    def seeded(seed):
        torch.manual_seed(seed + dist.get_rank())
        return model(x)

    seeded(1).backward()
    gradient = gradients(model)["down.weight"]
    model.down.weight.detach().add_(gradient)
    above = seeded(1)
    model.down.weight.detach().sub_(2 * gradient)
    agree("dropout", {"slope": (above - seeded(1)) / 2}, {"slope": whole(gradient).square().sum()})
    print(bool(seeded(1) == seeded(1)), bool(seeded(1) == seeded(5)), bool(model(x) == model(x)))
    # CHECK-NEXT: dropout: ok
    # CHECK-NEXT: True False False

    with torch.device("meta"):
        empty = Regressor()
    shardc.parallelize(empty, (x,), mesh=mesh, fsdp="tp")
    refused("meta", empty, x)
    empty.to_empty(device="cpu")
    for name, tensor in empty.state_dict().items():
        value = plain.state_dict()[name]
        tensor.copy_(distribute_tensor(value, mesh, tensor.placements) if name != "mean" else value)
    print(empty.down.weight.placements)
    agree("from meta", *({"loss": step(m)} | gradients(m) for m in (empty, plain)))
    # CHECK-NEXT: meta: {{.*}} is on the meta device: call to_empty
    # CHECK-NEXT: (Shard(dim=0),)
    # CHECK-NEXT: from meta: ok

    torch.manual_seed(dist.get_rank())
    for tensor in empty.to_empty(device="cpu").state_dict().values():
        nn.init.normal_(tensor)
    loss = empty.eval()(x)
    plain.load_state_dict({name: whole(tensor) for name, tensor in empty.state_dict().items()})
    agree(
        "initialised",
        {"loss": loss} | empty.state_dict(),
        {"loss": plain.eval()(x)} | plain.state_dict(),
    )
    # CHECK-NEXT: initialised: ok

    late = copy.deepcopy(start)
    optimizer = torch.optim.SGD(late.parameters(), lr=0.1)
    shardc.parallelize(late, (x,), mesh=mesh, shardings=MEGATRON)(x).backward()
    refused("early optimizer", optimizer.step)
    # CHECK-NEXT: early optimizer: {{.*}} from before parallelize


on_ranks(2, main)
