"""A layer of experts as transformers builds it: its export, and transformers as a contender."""

from pathlib import Path
from typing import Any

import shardc
import torch
from transformers.models.qwen3_moe import Qwen3MoeConfig, modeling_qwen3_moe

from ..step import Step
from . import folder as prepared
from . import pytorch
from .ours import compile_model

MESH = {"tp": 2}


def _layer(sizes: list[int], implementation: str) -> Any:
    count, chosen, width, hidden = sizes
    config = Qwen3MoeConfig.from_dict(
        {
            "num_experts": count,
            "num_experts_per_tok": chosen,
            "hidden_size": width,
            "moe_intermediate_size": hidden,
        }
    )
    config._experts_implementation = implementation
    layer, random = modeling_qwen3_moe.Qwen3MoeSparseMoeBlock(config), torch.manual_seed(0)
    for weight in layer.requires_grad_(False).parameters():
        weight.normal_(std=weight.shape[-1] ** -0.5, generator=random)
    return layer


def prepare(folder: Path, sizes: list[int], tokens: int) -> dict[str, float]:
    """`sizes` are the experts, those that a token chooses, and the two widths."""
    x = torch.randn(1, tokens, sizes[2], generator=torch.manual_seed(1))
    prepared.save(folder, [x.numpy()], sizes=sizes)
    shardings = {"*gate_up_proj": (None, "tp", None), "*down_proj": (None, None, "tp")}
    model = shardc.export(_layer(sizes, "grouped_mm"), (x,), folder, mesh=MESH, shardings=shardings)
    return compile_model(model, MESH)


def call(folder: Path, implementation: str) -> Step:
    layer = _layer(prepared.facts(folder)["sizes"], implementation)
    x = torch.from_numpy(prepared.inputs(folder)[0])
    return pytorch.step(lambda: [layer(x)])
