"""transformers' layers of experts: the form in which they are traced, and their checkpoints."""

import copy
import functools
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from ..errors import Error
from .conventions import pretrained_models


def _loaded_class(family: str, name: str) -> Any:
    """None unless the family is imported."""
    return getattr(sys.modules.get(f"transformers.models.{family}.modeling_{family}"), name, None)


def _has_implementations(part: Any) -> bool:
    """Whether `experts_implementation` chooses the module's code."""
    return all(hasattr(part, name) for name in ("config", "has_gate", "is_transposed"))


def holds_experts(part: Any) -> bool:
    others = _loaded_class("llama4", "Llama4TextExperts"), _loaded_class("dbrx", "DbrxExperts")
    return _has_implementations(part) or type(part) in others


def _llama4_forward(self: Any, hidden_states: Any) -> tuple[Any, Any]:
    """Llama 4 gives every expert every token, times a score that is 0 unless it was chosen."""
    tokens = hidden_states.reshape(-1, self.hidden_dim)
    scores, logits = self.router(tokens)
    chosen = logits.topk(self.top_k, dim=1).indices
    rows = (tokens[:, None] * scores.gather(1, chosen)[..., None]).reshape(-1, 1, self.hidden_dim)
    experts, groups = self.experts, chosen.flatten()
    gate, up = rows.bmm(experts.gate_up_proj[groups]).squeeze(1).chunk(2, dim=-1)
    rows = (up * experts.act_fn(gate))[:, None].bmm(experts.down_proj[groups])
    routed = rows.reshape(-1, self.top_k, self.hidden_dim).sum(1)
    return self.shared_expert(tokens) + routed, logits


def _dbrx_forward(self: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
    """DBRX loops over the chosen experts, whose weights lie one below the other in matrices."""
    mlp, width, groups = self.mlp, self.hidden_size, top_k_index.flatten()
    w1, v1, w2 = (w.view(-1, self.ffn_hidden_size, width) for w in (mlp.w1, mlp.v1, mlp.w2))
    tokens = hidden_states.reshape(-1, 1, width)
    rows = tokens.expand(-1, top_k_index.shape[1], -1).reshape(-1, 1, width)
    rows = mlp.activation_fn(rows.bmm(w1.mT[groups])) * rows.bmm(v1.mT[groups])
    rows = rows.bmm(w2[groups]).reshape(*top_k_index.shape, width) * top_k_weights[..., None]
    return rows.sum(1).to(tokens.dtype).view(hidden_states.shape[0], -1, width)


def _refused_forward(self: Any, *_args: Any, **_kwargs: Any) -> Any:
    raise Error(
        f"{type(self).__name__} is not supported: it hands each expert its tokens in Python, so its"
        " shapes depend on the data. docs/experts.md lists the experts that can be traced"
    )


# What is traced in place of the layers that have no `experts_implementation`.
FORWARDS: dict[tuple[str, str], Callable[..., Any]] = {
    ("llama4", "Llama4TextMoe"): _llama4_forward,
    ("dbrx", "DbrxExperts"): _dbrx_forward,
    ("jetmoe", "JetMoeTopKGating"): _refused_forward,
    ("nllb_moe", "NllbMoeSparseMLP"): _refused_forward,
    ("switch_transformers", "SwitchTransformersSparseMLP"): _refused_forward,
}


@contextmanager
def traceable_experts(module: Any) -> Iterator[None]:
    """The eager loop's shapes depend on the data. transformers' `grouped_mm` computes the same."""
    with ExitStack() as stack:
        for part in filter(_has_implementations, module.modules()):
            if part.config._experts_implementation in (None, "eager"):
                name = "_experts_implementation_internal"
                stack.enter_context(mock.patch.object(part.config, name, "grouped_mm", create=True))
        # Its test reads the addresses of tensors, and would choose a loop for most types.
        if moe := sys.modules.get("transformers.integrations.moe"):
            stack.enter_context(mock.patch.object(moe, "_can_use_grouped_mm", return_value=True))
        for (family, name), forward in FORWARDS.items():
            if layer := _loaded_class(family, name):
                stack.enter_context(mock.patch.object(layer, "forward", forward))
        yield


def _in_numeric_order(key: str) -> list[Any]:
    return [int(word) if word.isdigit() else word for word in re.split(r"(\d+)", key)]


def assembled_tensors(
    module: Any, keys: Collection[str], read: Callable[[str], Any]
) -> Iterator[tuple[str, Any, Collection[str]]]:
    """The tensors that `from_pretrained` builds from others, such as a stack of all experts'
    weights. Each comes with its name in `module`, and the `keys` that it is made of."""
    prefix, model = next(pretrained_models(module), ("", None))
    if model is None or not keys:
        return
    from transformers import core_model_loading as loading
    from transformers.conversion_mapping import get_model_conversion_mapping

    transforms, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [t for t in transforms if isinstance(t, loading.WeightRenaming)]
    converters = [t for t in transforms if isinstance(t, loading.WeightConverter)]
    by_pattern = {pattern: c for c in converters for pattern in c.source_patterns}
    collecting: dict[str, Any] = {}
    for key in sorted(keys, key=_in_numeric_order):
        name, pattern = loading.rename_source_key(
            key, renamings, converters, model.base_model_prefix, state
        )
        if pattern and name in state:
            if name not in collecting:
                collecting[name] = copy.deepcopy(by_pattern[pattern])
            collecting[name].add_tensor(name, key, pattern, functools.partial(read, key))
    for first, converter in collecting.items():
        sources = set(converter.layer_targets[first])
        for name, tensor in converter.convert(first, model=model, config=model.config).items():
            yield prefix + name, tensor[0] if isinstance(tensor, list) else tensor, sources
