# REQUIRES: torch, transformers
# RUN: %python %s %t | FileCheck %s
import copy
import math
import random

import shardc
import torch
import transformers
from pytorch_checks import compare, load, refused, scratch
from torch import optim


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(5, 7), torch.nn.Linear(7, 4, bias=False)
        self.unused = torch.nn.Parameter(torch.ones(2, 2))
        self.gain = torch.nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        return (self.down(self.up(x).tanh()) * self.gain - 1).square().mean()


def export(title, net, optimizer, **options):
    options |= {"mesh": {"tp": 3}, "shardings": {"up.weight": ("tp", None)}}
    return shardc.export(net, (torch.randn(6, 5),), scratch(title), optimizer=optimizer, **options)


def eager_step(net, optimizers, x):
    net.zero_grad()
    net(x).backward()
    for optimizer in optimizers:
        optimizer.step()


def check(title, make, steps=7, warm=0, tolerance=2e-4, schedule=None):
    """Compares how far each weight has moved. The run is saved and resumed after two steps."""
    net = Net()
    optimizers = made if isinstance(made := make(net), list) else [made]
    for _ in range(warm):
        eager_step(net, optimizers, torch.randn(6, 5))
    scheduler = schedule and schedule(made)
    path = export(title, net, made, scheduled=bool(schedule))
    start, model = copy.deepcopy(net.state_dict()), load(path)
    for step in range(steps):
        group, x = optimizers[0].param_groups[0], torch.randn(6, 5)
        model(x, *([group["lr"] / group["initial_lr"], group["momentum"]] if schedule else []))
        eager_step(net, optimizers, x)
        if schedule:
            scheduler.step()
        if step == 1:
            model.save_state(saved := scratch(title) / "saved.safetensors")
            model = shardc.load(path.with_suffix(".so"), path.parent, saved)
    names = ["up.weight", "up.bias", "down.weight", "gain"]
    got = {name: torch.as_tensor(model.state(name)) - start[name] for name in names}
    compare(title, got, {name: net.get_parameter(name) - start[name] for name in names}, tolerance)
    return model


def of(kind, **options):
    return lambda net: kind(net.parameters(), **options)


# The first step differs from the others: it does not dampen the gradient.
# CHECK: SGD: ok
# CHECK-NEXT: (3, 5)
model = check("SGD", of(optim.SGD, lr=0.1, momentum=0.9, dampening=0.5, weight_decay=0.1))
print(model.shard_shape("up.weight.momentum_buffer", 0))

# CHECK-NEXT: warm: ok
check("warm", of(optim.SGD, lr=0.1, momentum=0.9, nesterov=True), warm=2)

# CHECK-NEXT: one cycle: ok
one_cycle = lambda optimizer: optim.lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=9)  # noqa: E731
check("one cycle", of(optim.SGD, lr=0.1, momentum=0.9), schedule=one_cycle)


def muon(net):
    matrices = [net.up.weight, net.down.weight]
    return [optim.Muon(matrices, lr=0.02), optim.AdamW([net.up.bias, net.gain], lr=0.02)]


# Muon orthogonalises in bf16.
# CHECK-NEXT: Muon: ok
check("Muon", muon, tolerance=5e-2)

# CHECK-NEXT: Adagrad: ok
# CHECK-NEXT: RAdam: ok
# CHECK-NEXT: Adafactor: ok
check("Adagrad", of(optim.Adagrad, lr=0.1, lr_decay=0.1, initial_accumulator_value=0.5))
check("RAdam", of(optim.RAdam, lr=0.05))
check("Adafactor", of(optim.Adafactor, lr=0.05))

# This one counts its steps in a Python number, and calls `math` on it.
# CHECK-NEXT: transformers: ok
check("transformers", of(transformers.Adafactor))


class Own(optim.Optimizer):
    """It works through `.data`, and keeps a count and a norm for all parameters."""

    def __init__(self, parameters, extra=lambda self: 0):
        super().__init__(parameters, {"lr": 0.1})
        self.count, self.extra = 0, extra

    def step(self):
        self.count += 1
        self.extra(self)
        group = self.param_groups[0]
        trained = [p for p in group["params"] if p.grad is not None]
        norm = sum(p.grad.square().sum() for p in trained).sqrt().item()
        group["largest"] = max(group.get("largest", 0.0), norm)
        for p in trained:
            p.data.add_(p.grad.data, alpha=-group["lr"] / math.sqrt(self.count) / group["largest"])


# CHECK-NEXT: own: ok
check("own", of(Own), warm=1)


class Picky(optim.Optimizer):
    """It tells parameters apart by attributes, sets and ids. Its averages start as None."""

    def __init__(self, net):
        super().__init__(net.parameters(), {"lr": 0.1, "momentum": 0.9})
        net.up.weight.boost, self.fast, self.slow = 3, {net.up.bias}, {id(net.down.weight)}
        self.averages = dict.fromkeys(net.parameters())

    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        for p in (p for p in group["params"] if p.grad is not None):
            rate = group["lr"]
            rate *= getattr(p, "boost", 1) + (p in self.fast) - (id(p) in self.slow) / 2
            old = self.averages[p]
            self.averages[p] = p.grad.clone() if old is None else p.grad.lerp(old, 0.5)
            p.add_(-rate, self.averages[p])


# CHECK-NEXT: picky: ok
check("picky", Picky, schedule=one_cycle)


class Lookahead(optim.Optimizer):
    """It has two conditions on its count. Of its state, only the slow weights exist at export."""

    def __init__(self, inner):
        self.inner, self.param_groups, self.count = inner, inner.param_groups, 0
        self.slow = {p: p.data.clone() for p in self.param_groups[0]["params"]}

    def step(self):
        self.inner.step()
        self.count += 1
        if self.count % 3 == 0:
            for p, slow in self.slow.items():
                p.data.copy_(slow.lerp_(p.data, 0.5 if self.count < 4 else 0.8))


# CHECK-NEXT: lookahead: ok
check("lookahead", lambda net: Lookahead(optim.Adam(net.parameters(), 0.02)))


def refuse(title, make):
    refused(title, export, title, net := Net(), make(net))


# CHECK-NEXT: branches: Own.step cannot be traced: it branches on more than 4 values
# CHECK-NEXT: at {{.*}}any-traceable-optimizer-trains.py:[[#@LINE+1]]
refuse("branches", of(Own, extra=lambda self: all(self.count > n for n in range(-5, 0))))

# CHECK-NEXT: attribute: Own.step changes 'seen' outside its state
refuse("attribute", lambda net: Own(net.parameters(), lambda _: setattr(net.gain, "seen", 1)))

# CHECK-NEXT: other weight: Own.step cannot be traced: it uses gain, but not as one of its parameters
# CHECK-NEXT: at
refuse("other weight", lambda net: Own(net.up.parameters(), lambda _: net.gain * 2))

# CHECK-NEXT: history: Own.step changes gain.optimizer.history.1 after the first step too
refuse("history", of(Own, extra=lambda self: vars(self).setdefault("history", []).append(1)))

# CHECK-NEXT: random: Own.step draws from Python's or NumPy's random numbers
refuse("random", of(Own, extra=lambda self: random.random()))

# CHECK-NEXT: closure: LBFGS.step cannot be traced: {{.*}}closure
refuse("closure", of(optim.LBFGS))


class Master(optim.Optimizer):
    """It keeps an f32 copy of each 16-bit weight, in which small updates add up."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for p in (p for p in self.param_groups[0]["params"] if p.dtype == torch.bfloat16):
            state = self.state[p]
            state["master"] = state.get("master", p.float()) - 1e-3 * p.grad
            p.copy_(state["master"])


# Each update alone would be rounded away.
# CHECK: master weights: 0.98828125
net, x = torch.nn.Linear(1, 1, bias=False, dtype=torch.bfloat16), torch.ones(1).bfloat16()
torch.nn.init.ones_(net.weight)
net.forward = lambda x: (x * net.weight).sum()
model = load(shardc.export(net, (x,), scratch("master"), optimizer=Master(net.parameters())))
for _ in range(12):
    model(x)
print("master weights:", model.state("weight").item())
