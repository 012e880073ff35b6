# REQUIRES: torch
# RUN: %python %s | FileCheck %s

import torch
from pytorch_checks import compare

both = {"logits": torch.ones(2), "loss": torch.ones(())}
cases = {
    "equal": (both, both),
    "missing": ({"logits": both["logits"]}, both),
    "extra": (both, {"logits": both["logits"]}),
    "nothing": ({}, {}),
}
for title, (got, wanted) in cases.items():
    try:
        compare(title, got, wanted)
    except AssertionError as error:
        print("failed", error)

# CHECK: {{^}}equal: ok
# CHECK-NEXT: failed missing: got ['logits'], wanted ['logits', 'loss']
# CHECK-NEXT: failed extra: got ['logits', 'loss'], wanted ['logits']
# CHECK-NEXT: failed nothing: got [], wanted []
