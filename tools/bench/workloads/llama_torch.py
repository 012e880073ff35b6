"""A Hugging Face Llama with random weights: its export, and PyTorch as a contender."""

from pathlib import Path
from typing import Any

import shardc
import torch
import transformers
from shardc.huggingface.causal_lm import export_causal_lm
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from ..step import Step
from . import folder as prepared
from . import pytorch
from .ours import compile_model

MESH = {"tp": 2}
SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "intermediate_size",
    "vocab_size",
)


def _create(folder: Path, sizes: list[int], length: int, tied: bool) -> tuple[Any, Any]:
    torch.manual_seed(0)
    named = dict(zip(SIZES, sizes, strict=True))
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**named, tie_word_embeddings=tied)
    )
    model.save_pretrained(folder / "checkpoint")
    ids = torch.randint(model.config.vocab_size, (1, length))
    prepared.save(folder, [ids.numpy()], config=model.config.to_dict())
    return model.eval(), ids


def prepare_prefill(folder: Path, model: list[int], length: int) -> dict[str, float]:
    """The logits of all positions."""
    llama, ids = _create(folder, model, length, tied=False)
    options = {"shardings": shardc.tp_plan(llama), "checkpoint": folder / "checkpoint"}
    return compile_model(shardc.export(llama, (ids,), folder, mesh=MESH, **options), MESH)


def prepare_decode(folder: Path, model: list[int], length: int) -> dict[str, float]:
    """The last of `length` tokens. A step reads each weight and the cache once."""
    llama, _ = _create(folder, model, length, tied=True)
    for dtype in ("float32", "bfloat16"):
        source = str(folder / "checkpoint")
        shardc.compile(
            export_causal_lm(source, folder / dtype, mesh=MESH, context=length, dtype=dtype)
        )
    config = llama.config
    cached = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * length
    return {"bytes": 4 * (llama.num_parameters() + cached)}


def _start(folder: Path, mode: str, dtype: str = "float32") -> tuple[Any, Any]:
    torch.set_grad_enabled(False)
    model = transformers.LlamaForCausalLM.from_pretrained(folder / "checkpoint", dtype=dtype)
    if mode == "dtensor":
        plan = {
            "model.embed_tokens": RowwiseParallel(input_layouts=Replicate()),
            "model.layers.*.self_attn.[qkv]_proj": ColwiseParallel(),
            "model.layers.*.self_attn.o_proj": RowwiseParallel(),
            "model.layers.*.mlp.[gu]*_proj": ColwiseParallel(),
            "model.layers.*.mlp.down_proj": RowwiseParallel(),
            "lm_head": ColwiseParallel(output_layouts=Shard(-1), use_local_output=False),
        }
        parallelize_module(model, pytorch.mesh(), plan)
    return model, torch.from_numpy(prepared.inputs(folder)[0])


def prefill(folder: Path, mode: str) -> Step:
    model, ids = _start(folder, mode)
    if mode == "compile":
        for layer in model.model.layers:  # They share one compilation.
            layer.compile()
    return pytorch.step(lambda: [model(ids, use_cache=False).logits])


def decode(folder: Path, mode: str, dtype: str = "float32") -> Step:
    model, ids = _start(folder, mode, dtype)
    cache, token = model(ids[:, :-1], logits_to_keep=1).past_key_values, ids[:, -1:]
    filled = [(layer.keys, layer.values) for layer in cache.layers]
    forward = torch.compile(model) if mode == "compile" else model

    def run() -> list[Any]:
        for layer, (keys, values) in zip(cache.layers, filled, strict=True):
            layer.keys, layer.values = keys, values
        return [forward(token, past_key_values=cache).logits[:, -1]]

    return pytorch.step(run)
