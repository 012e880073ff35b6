# Kolmogorov and Smirnov's test of each op's samples against those of PyTorch, with fixed seeds.
# REQUIRES: torch
# RUN: %python %s %t | FileCheck %s

import shardc
import torch
import torch.nn.functional as F
from pytorch_checks import load, refused, scratch

COUNT = 20000
# Two samples of one distribution are further apart with a probability of 1 in 10,000.
BOUND = 2.23 * (2 / COUNT) ** 0.5


def as_number(digits):
    """One number for each row, so that the test sees the joint distribution."""
    return (digits * 5 ** torch.arange(digits.shape[1])).sum(1)


class Draws(torch.nn.Module):
    def forward(self, x):
        """x rises from 0 to 1."""
        weights = torch.tensor([0.1, 0, 3, 1, 0.5]).expand(COUNT, 5)
        order = torch.randperm(COUNT)
        return {
            "rand": torch.rand(COUNT, dtype=torch.float64),
            "narrow": torch.rand_like(x, dtype=torch.bfloat16),
            "uniform": x.clone().uniform_(-2, 5),
            "randn": torch.randn(COUNT, generator=None),
            "wide": torch.randn_like(x.double()),
            "product": torch.randn_like(x) * torch.randn_like(x),
            "normal": torch.normal(x * 3, x + 1) - x,
            "normal_": x.clone().normal_(1, 2),
            "log_normal": x.clone().log_normal_(0.5, 0.3),
            "exponential": x.clone().exponential_(3),
            "cauchy": x.clone().cauchy_(1, 2),
            "geometric": x.clone().geometric_(0.2),
            "bernoulli": torch.bernoulli(x) * x + x.clone().bernoulli_(x / 2),
            "randint": torch.randint(-3, 4, (COUNT,)),
            "large": torch.randint(1 << 62, (COUNT,)),
            "low_bits": torch.randint_like(x, 1 << 40, dtype=torch.int64) % 16,
            "random_": x.byte().random_(),
            "randperm": order - torch.arange(COUNT),
            "permuted": order,
            "choice": torch.multinomial(weights, 1)[:, 0],
            "distinct": as_number(torch.multinomial(weights, 3)),
            "replaced": as_number(torch.multinomial(weights, 3, replacement=True)),
            "gumbel": F.gumbel_softmax(weights.log(), tau=0.7)[:, 3],
            "hard": F.gumbel_softmax(weights.log(), hard=True).argmax(1),
            "rrelu": F.rrelu(x - 0.8, 0.1, 0.9, training=True),
        }


def distance(x, y):
    x, y = x.double().sort().values, y.double().sort().values
    points = torch.cat([x, y])
    below = [torch.searchsorted(sample, points, right=True) for sample in (x, y)]
    return (below[0] - below[1]).abs().max() / COUNT


x = torch.linspace(0, 1, COUNT)
shardings = dict.fromkeys(["x", *Draws()(x)], ("tp",))
exported = shardc.export(Draws(), (x,), scratch("draws"), mesh={"tp": 3}, shardings=shardings)
with load(exported) as model:
    first, second = model(x), model(x)
with load(exported, mesh={"tp": 1}) as model:
    alone = model(x)

for name, wanted in Draws()(x).items():
    got = first[name]
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape) and got.isfinite().all(), name
    assert distance(got, wanted) < BOUND, name
    assert (got != second[name]).double().mean() > 0.3, name
    torch.testing.assert_close(got, alone[name], msg=name)
assert torch.equal(first["permuted"].sort().values, torch.arange(COUNT))
assert first["narrow"].max() < 1 and (first["choice"] != 1).all()
assert (first["rand"] != first["rand"].float()).double().mean() > 0.99


class Counts(torch.nn.Module):
    def forward(self, rates):
        return torch.poisson(rates)


refused("poisson", shardc.export, Counts(), (x,), scratch("poisson"))
# CHECK: poisson: the model uses ops that shardc does not support:
# CHECK-NEXT: poisson
