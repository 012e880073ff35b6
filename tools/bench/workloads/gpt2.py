"""GPT-2's loss with its real weights: its export, and PyTorch as a contender."""

import contextlib
from pathlib import Path
from typing import Any

import shardc
import torch
import torch.nn.functional as F
import transformers
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor import parallel as tp

from ..step import Step
from . import folder as prepared
from . import pytorch
from .ours import compile_model
from .startup import GPT2

MESH = {"tp": 2}


def prepare(folder: Path, length: int) -> dict[str, float]:
    model = transformers.GPT2LMHeadModel.from_pretrained(GPT2)
    ids = torch.randint(model.config.vocab_size, (1, length), generator=torch.manual_seed(0))
    prepared.save(folder, [ids.numpy()] * 2)
    options = {"kwargs": {"labels": ids}, "outputs": ["loss"], "shardings": shardc.tp_plan(model)}
    return compile_model(shardc.export(model, (ids,), folder, mesh=MESH, **options), MESH)


def _linear(layer: Any, pieces: int = 1) -> Any:
    """DTensor's styles take a Linear, whose rows must give each rank its own [q | k | v]."""
    rows = torch.arange(layer.nf).view(pieces, MESH["tp"], -1).transpose(0, 1).flatten()
    linear = torch.nn.Linear(layer.nx, layer.nf, device="meta")
    linear.weight, linear.bias = (torch.nn.Parameter(x[rows]) for x in (layer.weight.T, layer.bias))
    return linear


def _parallelize(model: Any) -> None:
    for block in model.transformer.h:
        attn, mlp = block.attn, block.mlp
        attn.c_attn, attn.split_size = _linear(attn.c_attn, 3), attn.split_size // MESH["tp"]
        attn.c_proj, mlp.c_fc, mlp.c_proj = map(_linear, (attn.c_proj, mlp.c_fc, mlp.c_proj))
    plan = {
        "transformer.wte": tp.RowwiseParallel(input_layouts=Replicate()),
        "transformer.h.*.attn.c_attn": tp.ColwiseParallel(),
        "transformer.h.*.attn.c_proj": tp.RowwiseParallel(),
        "transformer.h.*.mlp.c_fc": tp.ColwiseParallel(),
        "transformer.h.*.mlp.c_proj": tp.RowwiseParallel(),
    }
    tp.parallelize_module(model, pytorch.mesh(), plan)
    model.lm_head.weight = model.transformer.wte.weight


def loss(folder: Path, mode: str) -> Step:
    torch.set_grad_enabled(False)
    model = transformers.GPT2LMHeadModel.from_pretrained(GPT2)
    ids, sharded = torch.from_numpy(prepared.inputs(folder)[0]), mode == "dtensor"
    if sharded:
        _parallelize(model)

    def run() -> list[Any]:
        hidden = model.transformer(ids, use_cache=False).last_hidden_state[0, :-1]
        hidden = DTensor.from_local(hidden, pytorch.mesh()) if sharded else hidden
        with tp.loss_parallel() if sharded else contextlib.nullcontext():
            return [F.cross_entropy(model.lm_head(hidden), ids[0, 1:])]

    return pytorch.step(run)
