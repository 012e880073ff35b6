"""Exports a causal language model as `prefill` and `decode`, which share a key/value cache."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from .. import progress
from ..entry import Entry
from ..errors import Error
from ..files import PathLike
from ..pytorch.export import export_module
from ..spmd.sharding import Spec
from .plan import tp_plan

ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


class _LayerCache(torch.nn.Module):
    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        for name in ("keys", "values"):
            empty = torch.empty(shape, dtype=dtype, device="meta")
            self.register_buffer(name, empty, persistent=False)


class _CacheAtPosition(transformers.Cache):
    """Shows the buffers to the model as a cache that holds `position` tokens."""

    def __init__(self, layers: torch.nn.ModuleList, position: torch.Tensor) -> None:
        super().__init__(layers=[])
        self._layers, self._position = layers, position

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *_: Any, **_options: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        layer = self._layers[layer_idx]
        for new in (keys, values):
            if new.shape[1::2] != layer.keys.shape[1::2]:
                raise Error(f"layer {layer_idx} caches other heads than its configuration declares")
        places = torch.arange(keys.shape[2], device=keys.device) + self._position
        return layer.keys.index_copy_(2, places, keys), layer.values.index_copy_(2, places, values)

    def get_seq_length(self, layer_idx: int = 0) -> torch.Tensor:
        return self._position

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self._layers[0].keys.shape[2], 0


class Generator(torch.nn.Module):
    """Appends tokens at `position`, and predicts the next one."""

    def __init__(self, model: Any, batch: int, context: int) -> None:
        super().__init__()
        config = model.config.get_text_config(decoder=True)
        if other := set(getattr(config, "layer_types", None) or ()) - ATTENTION_LAYERS:
            raise Error(f"layers of type {min(other)} keep other state than keys and values")
        # Such a model takes the cache's length for the number of tokens, and would be wrong.
        if not model._can_compile_fullgraph:
            raise Error(f"{config.model_type} does not work with a cache of fixed length")
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        if config.model_type == "falcon" and not config.new_decoder_architecture:
            heads = 1 if config.multi_query else heads
        width = (
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )
        shape = (batch, heads, context, width)
        self.model, self._mask_shape = model, (batch, context)
        self.cache = torch.nn.ModuleList(
            _LayerCache(shape, model.dtype) for _ in range(config.num_hidden_layers)
        )

    def forward(self, input_ids: torch.Tensor, position: torch.Tensor) -> dict[str, torch.Tensor]:
        cache = _CacheAtPosition(self.cache, position)
        # Left to themselves, some models derive these from the position as a Python number.
        options = {"attention_mask": input_ids.new_ones(self._mask_shape)}
        if "position_ids" in inspect.signature(self.model.forward).parameters:
            options["position_ids"] = torch.arange(input_ids.shape[1])[None] + position
        result = self.model(
            input_ids, past_key_values=cache, use_cache=True, logits_to_keep=1, **options
        )
        logits = result.logits[:, -1]
        return {"next_token": logits.argmax(-1), "logits": logits}


def export_causal_lm(
    name: str,
    folder: PathLike,
    *,
    mesh: Mapping[str, int],
    shardings: Mapping[str, Spec] | None = None,
    context: int,
    batch: int = 1,
    dtype: str | None = None,
    weights: bool = True,
) -> Path:
    """`name` is a model on the Hugging Face hub, or a folder. No weight is loaded or copied.

    `shardings` stands in for the model's own plan, which applies to the axis "tp". Without
    `weights`, only the configuration is needed.
    """
    source = _fetch(name, weights)
    with progress.step("Building the model"), torch.device("meta"):
        try:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            model = transformers.AutoModelForCausalLM.from_config(
                config, dtype=dtype or config.dtype or "float32", trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise Error(f"{name}: {str(error).splitlines()[0]}") from error
    context = min(context, getattr(config, "max_position_embeddings", context))
    if context < 2 or batch < 1:
        raise Error("the context must be at least 2, and the batch at least 1")
    generator = Generator(model, batch, context).eval()
    if shardings is None:
        shardings = _default_shardings(generator, mesh)

    def tokens(count: int) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.empty(batch, count, dtype=torch.int64)
        return ids, ids.new_empty(())

    seq = torch.export.Dim("seq", min=1, max=context)
    entries = {
        "prefill": Entry(tokens(2), dynamic_shapes=({1: seq}, None)),
        "decode": Entry(tokens(1)),
    }
    checkpoint = source if weights else None
    return export_module(
        generator, entries, folder, mesh=mesh, shardings=shardings, checkpoint=checkpoint
    )


def _default_shardings(generator: Generator, mesh: Mapping[str, int]) -> dict[str, Spec]:
    if other := mesh.keys() - {"dp", "tp"}:
        raise Error(f"the model's plan knows the axes dp and tp: give shardings for {min(other)!r}")
    dp, tp = (axis if axis in mesh else None for axis in ("dp", "tp"))
    shardings = tp_plan(generator) if tp else {}
    return shardings | {"input_ids": (dp, None), "cache.*": (dp, tp, None, None)}


def _fetch(name: str, weights: bool) -> Path:
    if Path(name).is_dir():
        return Path(name)
    wanted = ["config.json"] + ["model*.safetensors", "model.safetensors.index.json"] * weights
    try:
        return Path(snapshot_download(name, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise Error(f"{name} is neither a folder nor a model that downloads: {reason}") from error
