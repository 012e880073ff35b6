"""The conventions of transformers' models that export relies on. Other modules have none."""

import copy
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

from ..errors import Error

CACHE_FIELDS = ("cache", "past_key_values", "cache_params")
PEFT_BASE = re.compile(r"(base_layer|original_module)\.")


def pretrained_models(module: Any) -> Iterator[tuple[str, Any]]:
    """Each `PreTrainedModel` within `module`, outermost first, with the prefix of its names."""
    if modeling := sys.modules.get("transformers.modeling_utils"):
        for path, part in module.named_modules():
            if isinstance(part, modeling.PreTrainedModel):
                yield f"{path}." if path else "", part


def plain_activations() -> AbstractContextManager[Any]:
    """BLOOM's GELU has backward code only to save memory. Its formula has the same gradient."""
    if bloom := sys.modules.get("transformers.models.bloom.modeling_bloom"):
        return mock.patch.object(bloom.GeLUFunction, "apply", bloom.bloom_gelu_forward)
    return nullcontext()


def saved_names(module: Any, keys: Collection[str]) -> dict[str, str]:
    """Maps the module's names of tensors to the `keys` of a checkpoint.

    As in `from_pretrained`, keys may be old spellings, or lack the base model's prefix. A tensor
    that transformers would rearrange while loading cannot be read in place, and is left to
    `assembled_tensors`.
    """
    names = {key: key for key in keys}
    prefix, model = next(pretrained_models(module), ("", None))
    if model is None:
        return names
    from transformers import core_model_loading as loading
    from transformers.conversion_mapping import get_model_conversion_mapping

    transforms, state = get_model_conversion_mapping(model), model.state_dict()
    # A layer that peft has wrapped is saved under its old name. If it has values, they are kept,
    # since some initialisations of adapters, such as PiSSA, change them.
    wrapped = {PEFT_BASE.sub("", name): name for name, x in state.items() if x.is_meta}
    state |= {plain: state[name] for plain, name in wrapped.items()}
    renamings = [t for t in transforms if isinstance(t, loading.WeightRenaming)]
    converters = [t for t in transforms if isinstance(t, loading.WeightConverter)]
    for key in keys:
        for rules in ((renamings, converters), ([], [])):
            name, rearranged = loading.rename_source_key(
                key, *rules, model.base_model_prefix, state
            )
            if name in state:
                break
        if rearranged:
            names.pop(key)
        elif name in state:
            names[prefix + wrapped.get(name, name)] = key
    return names


def derived_buffers(module: Any) -> dict[str, Any]:
    """The values of meta buffers that no checkpoint holds, such as rotary frequencies.

    As in `from_pretrained`, the nearest model's `_init_weights` computes them.
    """
    owners = {
        (prefix + path).rstrip("."): (model, part)
        for prefix, model in pretrained_models(module)
        for path, part in model.named_modules()
    }
    found: dict[str, Any] = {}
    for path, (model, part) in owners.items():
        buffers = ((name, part._buffers.get(name)) for name in part._non_persistent_buffers_set)
        blank = {
            name: x.new_zeros(x.shape, device="cpu")
            for name, x in buffers
            if x is not None and x.is_meta
        }
        if blank and all(parameter.is_meta for parameter in part.parameters()):
            filled = copy.copy(part)
            filled._buffers = part._buffers | blank
            model._init_weights(filled)
            # A buffer that it has not written keeps its lack of values.
            written = (
                name for name, x in blank.items() if x._version or filled._buffers[name] is not x
            )
            found |= {f"{path}.{name}".lstrip("."): filled._buffers[name] for name in written}
    return found


class MissingCache:
    """Stands for the key/value cache that a model would return. None would mean an empty one."""

    REASON = (
        "a parallelized model keeps no key/value cache: pass the whole sequence, with"
        " use_cache=False"
    )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(sys.modules["transformers"].DynamicCache(), name):
            raise AttributeError(name)
        raise Error(self.REASON)


def refuse_caches(arguments: Iterable[Any]) -> None:
    caches = sys.modules.get("transformers.cache_utils")
    if caches and any(isinstance(x, (MissingCache, caches.Cache)) for x in arguments):
        raise Error(MissingCache.REASON)


def omitted_cache_field(module: Any, arguments: Mapping[str, Any], output_type: Any) -> str | None:
    """The field of the output that would hold a cache, had tracing not turned caching off."""
    _, model = next(pretrained_models(module), ("", None))
    asked = arguments.get("use_cache")
    if model is None or not (getattr(model.config, "use_cache", False) if asked is None else asked):
        return None
    fields = getattr(output_type, "__dataclass_fields__", ())
    return next((name for name in CACHE_FIELDS if name in fields), None)
