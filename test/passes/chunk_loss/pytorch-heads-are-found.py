# However a training step spells its loss, its temporaries stay far below its 823 MB of logits.
# REQUIRES: torch
# RUN: %python %s %t

import sys

import shardc
import torch
import torch.nn.functional as F

BATCH, LENGTH, WIDTH, VOCAB = 4, 1024, 256, 50257


def flattened(logits, targets):
    return F.cross_entropy(logits.view(-1, VOCAB), targets.view(-1))


def shifted(logits, targets):
    return flattened(logits.float()[:, :-1].contiguous(), targets[:, 1:].contiguous())


def classes_second(logits, targets):
    return F.cross_entropy(logits.transpose(1, 2), targets, label_smoothing=0.1)


def by_hand(logits, targets):
    return -logits.log_softmax(-1).gather(-1, targets[..., None]).mean()


class Head(torch.nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.loss, self.linear = loss, torch.nn.Linear(WIDTH, VOCAB)

    def forward(self, hidden, targets):
        return self.loss(self.linear(hidden), targets)


for loss in (flattened, shifted, classes_second, by_hand):
    with torch.device("meta"):
        head = Head(loss)
        args = torch.empty(BATCH, LENGTH, WIDTH), torch.empty(BATCH, LENGTH, dtype=torch.int64)
    folder = f"{sys.argv[1]}/{loss.__name__}"
    plan = shardc.explain(
        shardc.export(head, args, folder, optimizer=torch.optim.AdamW(head.parameters()))
    )
    assert plan["temporary_bytes"] < 150e6, (loss.__name__, plan["temporary_bytes"])
