"""Spells a Hugging Face model's tensor-parallel plan as `shardings`."""

from fnmatch import fnmatchcase
from typing import Any

from ..errors import Error
from ..spmd.sharding import Spec
from .conventions import pretrained_models

# Megatron's plan by the layers' customary names, for models whose configuration has no plan.
COLUMN_LAYERS = """[qkv]_proj qkv_proj query key value query_key_value c_attn c_fc fc1 fc_in
    gate_proj up_proj dense_h_to_4h intermediate.dense"""
ROW_LAYERS = (
    "o_proj out_proj c_proj fc2 fc_out down_proj dense_4h_to_h *attention.dense output.dense"
)
CUSTOMARY_PLAN = {f"*.{name}": "colwise" for name in COLUMN_LAYERS.split()}
CUSTOMARY_PLAN |= {f"*.{name}": "rowwise" for name in ROW_LAYERS.split()}


def tp_plan(module: Any, axis: str = "tp") -> dict[str, Spec]:
    """The plan's column and row weights, and the vocabulary of the embedding and the head."""
    prefix, model = next(pretrained_models(module), ("", None))
    if model is None:
        raise Error(f"a {type(module).__name__} holds no Hugging Face model")
    plan = dict(model.tp_plan or {}) if model.config.base_model_tp_plan else CUSTOMARY_PLAN
    vocabulary = (model.get_input_embeddings(), model.get_output_embeddings())
    shardings: dict[str, Spec] = {}
    has_layers = False
    for name, weight in model.named_parameters(remove_duplicate=False):
        path, _, leaf = name.rpartition(".")
        owner = model.get_submodule(path)
        covers = (name, path) if leaf == "weight" else (name,)
        styles = [s for key, s in plan.items() if any(fnmatchcase(n, key) for n in covers)]
        if leaf == "weight" and owner in vocabulary:
            dim: int | None = 0
        else:
            dim = _dimension(styles[-1], owner) if styles else None
        if dim is not None and weight.ndim >= 2:
            has_layers |= owner not in vocabulary
            shardings[prefix + name] = [
                axis if d == dim % weight.ndim else None for d in range(weight.ndim)
            ]
    if not has_layers:
        raise Error(f"{model.config.model_type} has no tensor-parallel plan: give the shardings")
    return shardings


def _dimension(style: str, owner: Any) -> int | None:
    """The weight's dimension that a style cuts. The planner is left to shard biases and norms."""
    words = style.split("_")
    if not {"colwise", "rowwise"} & set(words):
        return None
    # A Linear's weight is [columns, rows]; an Embedding's and a Conv1D's are the other way round.
    transposed = "embedding" in words or type(owner).__name__ == "Conv1D"
    return -2 if ("colwise" in words) != transposed else -1
