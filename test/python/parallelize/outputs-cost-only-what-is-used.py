# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
import torch.nn.functional as F
from parallel_checks import Traffic, agree, gradients, make_mesh, on_ranks, twins, whole
from torch import nn
from torch.distributed.tensor import distribute_tensor
from torch.utils.flop_counter import FlopCounterMode


class LanguageModel(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.table, self.head = nn.Embedding(words, 4), nn.Linear(4, words)
        self.head.weight = self.table.weight

    def forward(self, ids):
        logits = 5 * torch.tanh(self.head(self.table(ids)) / 5)
        return logits, None, F.cross_entropy(logits.flatten(0, 1), ids.flatten())


class OnlyLoss(LanguageModel):
    def forward(self, ids):
        return super().forward(ids)[-1:]


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 6), nn.Parameter(torch.ones(6))

    def forward(self, x):
        y = self.first(x)
        return {"y": y, "steep": (y.relu() * self.second).sqrt(), "largest": y.argmax(-1)}


VOCABULARY = {"table.weight": ("tp", None)}
language_model, ids = LanguageModel(101), torch.randint(101, (4, 32))
two_heads, x = TwoHeads(), torch.randn(3, 4)
squashed = nn.Sequential(nn.Linear(4, 6), nn.Tanh())


def main():
    mesh = make_mesh(tp=2)
    model, plain = twins(language_model, (ids,), mesh=mesh, shardings=VOCABULARY)
    print("tied:", model.head.weight is model.table.weight)
    # CHECK: tied: True

    def costs(model):
        with Traffic() as traffic, FlopCounterMode(display=False) as flops:
            model(ids)[-1].backward()
        model.zero_grad()
        return traffic.bytes, flops.get_total_flops()

    only_loss = shardc.parallelize(OnlyLoss(101), (ids,), mesh=mesh, shardings=VOCABULARY)
    print("as cheap as the loss alone:", costs(model) == costs(only_loss))
    print(*(type(x).__name__ for x in model(ids)))
    print(model(distribute_tensor(ids, mesh))[0].placements)
    agree("sum", *({"sum": torch.tensor(m(ids)[0].sum().item())} for m in (model, plain)))
    # CHECK-NEXT: as cheap as the loss alone: True
    # CHECK-NEXT: DeferredTensor NoneType Tensor
    # CHECK-NEXT: (Shard(dim=2),)
    # CHECK-NEXT: sum: ok

    # A rank's share of these logits would take 1 GiB.
    many = torch.zeros(4, 2048, dtype=torch.long)
    large = shardc.parallelize(LanguageModel(1 << 16), (many,), mesh=mesh, shardings=VOCABULARY)
    print("in chunks:", large.explain().summary()["temporary_bytes"] < 1 << 28)
    # CHECK-NEXT: in chunks: True

    def read_after_the_step(m):
        logits, _, loss = m(ids)
        loss.backward()
        torch.optim.SGD(m.parameters(), lr=1.0).step()
        return {"logits": logits} | gradients(m)

    def with_a_penalty(m):
        logits, _, loss = m(ids)
        (loss + whole(logits).square().mean()).backward()
        return gradients(m)

    def changed_in_place(m):
        with torch.no_grad():
            logits = m(ids)[0]
            logits /= 2
            return {"logits": logits}

    for run in (
        read_after_the_step,
        with_a_penalty,
        with_a_penalty,
        read_after_the_step,
        changed_in_place,
    ):
        agree(run.__name__, run(model), run(plain))
    # CHECK-NEXT: read_after_the_step: ok
    # CHECK-COUNT-2: with_a_penalty: ok
    # CHECK-NEXT: read_after_the_step: ok
    # CHECK-NEXT: changed_in_place: ok

    whole_logits = VOCABULARY | {"result0": (None, None, None)}
    model, plain = twins(language_model, (ids,), mesh=mesh, shardings=whole_logits)
    reads = {
        "numpy": lambda logits: torch.from_numpy(logits.detach().numpy()),
        "list": lambda logits: torch.tensor(logits.tolist()),
        "gradient": lambda logits: logits.square().sum().backward() or logits,
    }
    agree(
        "plain logits",
        *(
            {name: read(m(ids)[0]) for name, read in reads.items()} | gradients(m)
            for m in (model, plain)
        ),
    )
    # CHECK-NEXT: plain logits: ok

    # Zeros for the gradient of `steep` would give NaN, and give `second` a gradient.
    model, plain = twins(two_heads, (x,), mesh=mesh, shardings={"first.weight": ("tp", None)})

    def one_output(m):
        outputs = m(x)
        outputs["y"].square().sum().backward()
        return outputs | gradients(m)

    agree("one of two outputs", one_output(model), one_output(plain))
    # CHECK-NEXT: one of two outputs: ok

    # The backward pass of tanh reads its result.
    model, plain = twins(squashed, (x,), mesh=mesh, shardings={"0.weight": ("tp", None)})
    whole(model(x).mul_(2)).sum().backward()
    (2 * plain(x)).sum().backward()
    agree("an output changed in place", gradients(model), gradients(plain))
    # CHECK-NEXT: an output changed in place: ok


on_ranks(2, main)
