"""Spells a Hugging Face model's tensor-parallel plan as `shardings`."""

from fnmatch import fnmatchcase
from typing import Any

from ..errors import Error
from ..spmd.sharding import Spec
from .conventions import pretrained_models

# Megatron's plan, for model types whose configuration has none.
MISSING_PLANS = {
    "gpt2": {"*.c_attn": "colwise", "*.c_fc": "colwise", "*.c_proj": "rowwise"},
}


def tp_plan(module: Any, axis: str = "tp") -> dict[str, Spec]:
    """The plan's column and row weights, and the vocabulary of the embedding and the head."""
    prefix, model = next(pretrained_models(module), ("", None))
    if model is None:
        raise Error(f"a {type(module).__name__} holds no Hugging Face model")
    plan = MISSING_PLANS.get(model.config.model_type, {}) | dict(model.tp_plan or {})
    if not any(style.endswith("rowwise") and "embedding" not in style for style in plan.values()):
        raise Error(f"{model.config.model_type} has no tensor-parallel plan: give the shardings")
    vocabulary = (model.get_input_embeddings(), model.get_output_embeddings())
    shardings: dict[str, Spec] = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        path, _, leaf = name.rpartition(".")
        owner = model.get_submodule(path)
        covers = (name, path) if leaf == "weight" else (name,)
        styles = [s for key, s in plan.items() if any(fnmatchcase(n, key) for n in covers)]
        if leaf == "weight" and any(owner is part for part in vocabulary):
            dim: int | None = 0
        else:
            dim = _dimension(styles[-1], owner) if styles else None
        if dim is not None and weight.ndim >= 2:
            shardings[prefix + name] = [
                axis if d == dim % weight.ndim else None for d in range(weight.ndim)
            ]
    return shardings


def _dimension(style: str, owner: Any) -> int | None:
    """The weight's dimension that a style cuts. The planner is left to shard biases and norms."""
    words = style.split("_")
    if not {"colwise", "rowwise"} & set(words):
        return None
    # A Linear's weight is [columns, rows]; an Embedding's and a Conv1D's are the other way round.
    transposed = "embedding" in words or type(owner).__name__ == "Conv1D"
    return -2 if ("colwise" in words) != transposed else -1
