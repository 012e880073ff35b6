# REQUIRES: torch
# RUN: %python %s %t | FileCheck %s
import shardc
import torch
import torch.nn.functional as F
from pytorch_checks import compare, load, refused, scratch


class Net(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f, self.first, self.second = f, torch.nn.Linear(5, 5), torch.nn.Linear(5, 5)

    def forward(self, x):
        return {"loss": self.f(self, x).square().mean()}


def export(title, net, **options):
    options |= {"mesh": {"tp": 3}, "shardings": {"x": ("tp", None), "first.weight": ("tp", None)}}
    return load(shardc.export(net, (torch.randn(7, 5),), scratch(title), **options))


def check(title, f, xs, **options):
    model = export(title, net := Net(f), **options)
    got = {index: model(x)["loss"] for index, x in enumerate(xs)}
    compare(title, got, {index: net(x)["loss"] for index, x in enumerate(xs)})


def check_gradients(title, f, xs):
    net, got, wanted = Net(f), {}, {}
    model = export(title, net, optimizer=torch.optim.AdamW(net.parameters(), 0, (0.0, 0.0)))
    for index, x in enumerate(xs):
        model(x)
        net.zero_grad()
        net(x)["loss"].backward()
        for name, parameter in net.named_parameters():
            got[name, index] = model.state(f"{name}.exp_avg")
            wanted[name, index] = parameter.grad
    compare(title, got, wanted)


def nested(net, x):
    def inner(x):
        return torch.cond(x.max() > 3, lambda: net.second(x).sin(), lambda: x * 2)

    return torch.cond(
        x.sum() > 0, inner, lambda x: net.first(x).sin().softmax(0), (net.first(x) + x,)
    )


def stops(net, x):
    def detached(y):
        with torch.no_grad():
            scale = y.abs().sum()
        return net.second(y) * y.detach() / scale

    return torch.cond(x.sum() > 0, detached, lambda y: net.second(y), (net.first(x),))


def until_small(net, x):
    def halve(count, y):
        return count + 1, net.first(y).tanh() * y / 2

    count, y = torch.while_loop(lambda _, y: y.abs().max() > 0.01, halve, (torch.tensor(0), x))
    return y * 100 + count


def three_rounds(net, x):
    def step(count, y):
        return count + 1, net.second(net.first(y).tanh())

    return torch.while_loop(lambda count, _: count < 3, step, (torch.tensor(0), net.first(x)))[1]


noise = torch.rand(7, 5)
both_ways = [noise, noise + 9, noise - 9]

# CHECK: nested: ok
# CHECK-NEXT: nested gradients: ok
# CHECK-NEXT: stopped gradients: ok
# CHECK-NEXT: loop gradients: ok
# CHECK-NEXT: loop: ok
check("nested", nested, both_ways)
check_gradients("nested gradients", nested, both_ways)
check_gradients("stopped gradients", stops, both_ways)
check_gradients("loop gradients", three_rounds, [noise])
with torch.no_grad():
    check("loop", until_small, both_ways)

# CHECK-NEXT: by size: ok
check(
    "by size",
    lambda net, x: torch.cond(x.shape[0] > 4, net.first, net.second, (x,)),
    [noise[:3], noise],
    dynamic_shapes=[{0: torch.export.Dim("rows", max=9)}],
)

# Each call draws afresh in the branch.
# CHECK-NEXT: dropout: True
net = Net(lambda net, x: torch.cond(x.sum() > 0, lambda: F.dropout(x), lambda: x * 2))
model = export("dropout", Net(lambda inner, x: net.f(inner, x) + inner.first.weight.sum()))
print("dropout:", len({model(noise)["loss"].item() for _ in range(3)}) == 3)


def noisy_loop(net, x):
    step = lambda y: (y + torch.rand_like(y),)  # noqa: E731
    return torch.while_loop(lambda y: y.sum() < 99, step, (x,))[0]


# CHECK-NEXT: noisy loop: the model uses ops that shardc does not support:
# CHECK-NEXT: while_loop: random numbers in a loop
refused("noisy loop", export, "noisy loop", Net(noisy_loop))
