# REQUIRES: torch
# RUN: %python %s %t | FileCheck %s

import shardc
import torch
from pytorch_checks import compare, load, refused, scratch
from torch.utils.checkpoint import checkpoint


def under_no_grad(h):
    with torch.no_grad():
        largest, tail, doubled = h.max(), h[1:], h * 2
        with torch.enable_grad():
            cubed = h**3
    return h / largest + h[1:].sum() * tail.sum() + doubled * cubed


def unchanged_under_no_grad(h):
    with torch.no_grad():  # Both calls return h itself, and the view does not.
        largest, view = h.float().contiguous().max(), h.view(4)
    return h * view / largest


def dropout_that_drops_nothing(h):
    with torch.no_grad():
        same = torch.nn.functional.dropout(h, training=False)
    return h * same


def changed_after_no_grad(h):
    with torch.no_grad():
        scale = h.abs().max()
    scale += 1
    return h / scale


def written_under_no_grad(h):
    memory = torch.zeros(5)
    with torch.no_grad():
        memory[1:] = h
    return h * memory[:4]


def read_before_and_after_a_write(h):
    alias = h.detach()
    before = alias.mean()
    h += 1
    return h * before + h * alias


def written_through_a_view(h):
    out = torch.zeros(4)
    out[:2] = h[2:]
    return out * h


def under_autocast(h):
    with torch.autocast("cpu"):
        return h * h.detach()


DIRECT = {
    "straight_through": lambda h: h + (h.round() - h).detach(),
    "pieces": lambda h: h[:2].sum() * h.detach().split(2)[1] * h.sort().values[0],
    "constant": lambda h: h * torch.tensor([1.0, 2, 3, 4]),
    "no_grad": under_no_grad,
    "unchanged": unchanged_under_no_grad,
    "dropout": dropout_that_drops_nothing,
    "checkpoint": lambda h: checkpoint(lambda h: h.sin() * h.detach(), h, use_reentrant=False),
}
# These make export decompose the graph, which drops `detach` and `no_grad`.
DECOMPOSED = (
    changed_after_no_grad,
    written_under_no_grad,
    read_before_and_after_a_write,
    written_through_a_view,
    under_autocast,
)


class Each(torch.nn.Module):
    """Gives each function a parameter of its own."""

    def __init__(self, functions):
        super().__init__()
        self.functions = functions
        for name in functions:
            self.register_parameter(name, torch.nn.Parameter(torch.randn(4)))

    def forward(self, x):
        results = (f(self.get_parameter(name) * x) for name, f in self.functions.items())
        return sum(result.square().sum() for result in results)


def export(module):
    # With a first beta of 0, AdamW's first moment is the gradient.
    optimizer = torch.optim.AdamW(module.parameters(), betas=(0.0, 0.9))
    with torch.no_grad():  # The caller's mode does not count.
        return shardc.export(module, (x,), scratch(), optimizer=optimizer)


x = torch.randn(4) * 3
for title, functions in (
    ("direct", DIRECT),
    ("decomposed", DIRECT | {f.__name__: f for f in DECOMPOSED}),
):
    module = Each(functions)
    trainer = load(export(module))
    trainer(x)
    module(x).backward()
    got = {name: trainer.state(f"{name}.exp_avg") for name in functions}
    compare(title, got, {name: weight.grad for name, weight in module.named_parameters()})
# CHECK: direct: ok
# CHECK-NEXT: decomposed: ok

# A gradient of zeros still makes AdamW decay its parameter. Without a gradient, nothing does.
module = Each(
    {
        "filled": lambda h: h.clone().fill_(2),
        "ignored": lambda h: torch.addmm(h, x[:, None], x[None], beta=0),
        "emptied": lambda h: torch.cat([h[:0], x]),
        "only_its_shape": torch.ones_like,
    }
)
optimizer = torch.optim.AdamW(module.parameters(), lr=0.1, weight_decay=1)
trainer = load(shardc.export(module, (x,), scratch(), optimizer=optimizer))
trainer(x)
module(x).backward()
optimizer.step()
decayed = {name: module.get_parameter(name) for name in ("filled", "ignored", "emptied")}
compare("decay", {name: trainer.state(name) for name in decayed}, decayed)
refused("no gradient", trainer.state, "only_its_shape.exp_avg")
# CHECK-NEXT: decay: ok
# CHECK-NEXT: no gradient: {{.*}}only_its_shape.exp_avg


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_context, h):
        return h.clone()

    @staticmethod
    def backward(_context, grad):
        return -grad


def halved_unseen(h):
    h.detach().mul_(0.5)
    return h


def hooked(h):
    h.register_hook(torch.neg)
    return h


def node_hooked(h):
    h.grad_fn.register_prehook(lambda grads: (-grads[0],))
    return h


def saved_in_half(h):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float):
        return h * h


masked = Each({"w": torch.sin})
masked.w.register_hook(torch.zeros_like)
with torch.device("meta"):
    hollow = Each({"w": torch.sin})
hollow.w.register_post_accumulate_grad_hook(print)

refused("function", export, Each({"w": Reversal.apply}))
refused("hook", export, Each({"w": hooked}))
refused("node's hook", export, Each({"w": node_hooked}))
refused("weight's hook", export, masked)
refused("late hook", export, hollow)
refused("saved", export, Each({"w": saved_in_half}))
refused("write", export, Each({"w": halved_unseen}))
# CHECK-NEXT: function: the training step would not run the torch.autograd.Function Reversal, whose backward is at {{.*}}autograd-stops.py:[[#]]
# CHECK-NEXT: hook: the training step would not run a tensor's hook
# CHECK-NEXT: node's hook: the training step would not run the hook of MulBackward0
# CHECK-NEXT: weight's hook: the training step would not run the backward hook of w
# CHECK-NEXT: late hook: the training step would not run the backward hook of w
# CHECK-NEXT: saved: the training step would not run the hooks of saved tensors
# CHECK-NEXT: write: {{.*}}.py:[[#]]: mul_.Tensor changes a tensor that has a gradient
