"""Translates a Hugging Face model's tensor-parallel plan to `shardings`."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from ..errors import Error
from ..spmd.sharding import Spec
from .conventions import pretrained_models
from .experts import holds_experts

# Megatron's plan by the layers' customary names, for models whose configuration has no plan.
COLUMN_LAYERS = """[qkv]_proj qkv_proj query key value query_key_value c_attn c_fc fc1 fc_in
    gate_proj up_proj dense_h_to_4h intermediate.dense [qkv]_lin lin1 *Attention.[qkv] wi wi_[01]"""
ROW_LAYERS = """o_proj out_proj c_proj fc2 fc_out down_proj dense_4h_to_h *attention.dense
    output.dense out_lin lin2 *Attention.o wo"""
CUSTOMARY_PLAN = {f"*.{name}": "colwise" for name in COLUMN_LAYERS.split()}
CUSTOMARY_PLAN |= {f"*.{name}": "rowwise" for name in ROW_LAYERS.split()}
PEFT_WRAPPERS = re.compile(r"\.(base_layer|original_module|modules_to_save\.[^.]+)(?=\.)")


def tp_plan(module: Any, axis: str = "tp") -> dict[str, Spec]:
    """The plan's column and row weights, and the vocabulary of the embedding and the head."""
    prefix, model = next(pretrained_models(module), ("", None))
    if model is None:
        raise Error(f"a {type(module).__name__} holds no Hugging Face model")
    own = dict(model.tp_plan or {}) if model.config.base_model_tp_plan else {}
    vocabulary = _vocabulary(model)
    weights = {n: w for n, w in model.named_parameters(remove_duplicate=False) if w.ndim >= 2}
    # The planner chooses between cutting experts and cutting their width.
    experts = tuple(f"{path}." for path, part in model.named_modules() if holds_experts(part))
    layers = [n for n in weights if _plain(n) not in vocabulary and not n.startswith(experts)]
    dims = _sharded_dimensions(model, layers, own) or _sharded_dimensions(
        model, layers, CUSTOMARY_PLAN
    )
    if not dims:
        raise Error(f"{model.config.model_type} has no tensor-parallel plan: give the shardings")
    dims |= {name: 0 for name in weights if _plain(name) in vocabulary}
    return {
        prefix + name: [axis if d == dims[name] % weight.ndim else None for d in range(weight.ndim)]
        for name, weight in weights.items()
        if name in dims
    }


def _plain(name: str) -> str:
    """The name that a weight had before peft wrapped its layer."""
    return PEFT_WRAPPERS.sub("", name)


def _vocabulary(model: Any) -> set[str]:
    """The names of the embedding's and the head's weights. An audio or vision model has none."""
    layers = []
    for find in (model.get_input_embeddings, model.get_output_embeddings):
        with suppress(NotImplementedError):
            layers.append(find())
    parts = model.named_modules(remove_duplicate=False)
    return {f"{path}.weight" for path, part in parts if any(part is layer for layer in layers)}


def _sharded_dimensions(
    model: Any, names: Iterable[str], plan: Mapping[str, str]
) -> dict[str, int]:
    """The dimension that the plan shards, for each of the named weights that it covers."""
    dims = {}
    for name in names:
        covers = (_plain(name), _plain(name).removesuffix(".weight"))
        styles = [s for key, s in plan.items() if any(fnmatchcase(n, key) for n in covers)]
        if styles:
            dim = _dimension(styles[-1], model.get_submodule(name.rpartition(".")[0]))
            if dim is not None:
                dims[name] = dim
    return dims


def _dimension(style: str, owner: Any) -> int | None:
    """The weight's dimension that a style shards. The planner is left to shard biases and norms."""
    words = style.split("_")
    if not {"colwise", "rowwise"} & set(words):
        return None
    # A Linear's weight is [columns, rows]; an Embedding's and a Conv1D's are the other way round.
    transposed = "embedding" in words or type(owner).__name__ == "Conv1D"
    return -2 if ("colwise" in words) != transposed else -1
