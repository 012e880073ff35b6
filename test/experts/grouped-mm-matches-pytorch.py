# REQUIRES: transformers
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
import torch.nn.functional as F
from pytorch_checks import compare, load, scratch
from tiny_experts import tiny


class Products(torch.nn.Module):
    def forward(self, x, weights, ends):
        rows = F.grouped_mm(x, weights.mT, offs=ends)
        return {
            "rows": rows,
            "columns": F.grouped_mm(weights, x.T, offs=ends),
            "summed": F.grouped_mm(x.T, rows, offs=ends),
            "histogram": torch.histc(x, 5, -1, 1),
        }


inputs = torch.randn(12, 8), torch.randn(3, 4, 8), torch.tensor([4, 4, 12], dtype=torch.int32)
options = {"mesh": {"x": 5}, "shardings": {"x": ("x", None)}}
with load(shardc.export(Products(), inputs, scratch("products"), **options)) as model:
    compare("products", model(*inputs), Products()(*inputs))
# CHECK: products: ok

# The number of tokens varies, and they travel.
layer = tiny("gpt_oss", hidden_size=256, intermediate_size=256).model.layers[0].mlp
path = shardc.export(
    layer,
    (torch.randn(4, 9, 256),),
    scratch("variable"),
    mesh={"ep": 4},
    shardings=dict.fromkeys(["hidden_states", "result0", "experts.*"], ("ep", ...)),
    dynamic_shapes=({1: torch.export.Dim("length", max=256)},),
)
print([c["kind"] for c in shardc.explain(path)["collectives"]].count("ragged_all_to_all"))
with load(path) as model:
    for length in (1, 37):
        x = torch.randn(4, length, 256)
        compare(f"length {length}", {"y": model(x)["result0"]}, {"y": layer(x)[0]})
# CHECK-NEXT: {{^}}3
# CHECK-NEXT: length 1: ok
# CHECK-NEXT: length 37: ok
