# REQUIRES: torch
# RUN: %python %s %t | tee /dev/stderr | FileCheck %s

import re
from pathlib import Path

import shardc
import torch
from pytorch_checks import compare, load, scratch

TOKENS, VOCABULARY, WIDTH = 4096, 50257, 768


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = torch.nn.Parameter(torch.randn(TOKENS, WIDTH))
        self.head = torch.nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, targets):
        return torch.nn.functional.cross_entropy(self.head(self.hidden), targets)


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def with_growth(function, *args):
    """Also returns how far the process's resident memory rose."""
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    return function(*args), resident("VmHWM") - before


def pytorch_step():
    loss = model(targets)
    loss.backward()
    return {"loss": loss, "grad_norm": torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)}


model, targets = Head(), torch.randint(VOCABULARY, (TOKENS,))
options = {"mesh": {"tp": 2}, "shardings": {"head.weight": ("tp", None)}, "max_grad_norm": 1.0}
exported = shardc.export(
    model, (targets,), scratch(), optimizer=torch.optim.AdamW(model.parameters()), **options
)
got = load(exported)(targets)
wanted, pytorch_bytes = with_growth(pytorch_step)
compare("values", got, wanted, 1e-3)
# CHECK: values: ok

# Both figures hold the gradients. Ours is the arenas of both ranks.
our_bytes = 2 * shardc.explain(exported)["temporary_bytes"]
print(
    f"{our_bytes / 1e6:.0f} MB against {pytorch_bytes / 1e6:.0f} MB:",
    4 * our_bytes <= pytorch_bytes,
)
# CHECK-NEXT: MB: True
