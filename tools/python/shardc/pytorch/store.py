"""The tensors that outlive a call: parameters, buffers and optimiser state."""

import itertools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from .. import checkpoint
from ..errors import Error
from ..huggingface import conventions
from ..spmd.sharding import Spec
from ..spmd.types import Type
from . import dtensor
from .sizes import Unsupported, dtype_name

# Larger buffers go in the weights file, where each rank reads only its share.
MAX_CONSTANT_BYTES = 1 << 16

ORIGIN = np.zeros(1, np.uint8)


@dataclass(eq=False)
class Stored:
    """One tensor under all its names, of which the first is used in files."""

    names: list[str]
    tensor: torch.Tensor  # on the meta device if it has no values
    derived: bool = False  # a buffer or constant that checkpoints lack
    spec: Spec | None = None  # a DTensor's own
    follows: "Stored | None" = None  # the parameter whose sharding it takes by default
    updated: bool = False
    file: Path | None = None  # the checkpoint's file that holds it

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def type(self) -> Type:
        try:
            return Type(dtype_name(self.tensor.dtype), tuple(self.tensor.shape))
        except Unsupported as reason:
            raise Error(f"{self.name} has {reason}, which shardc does not support") from None

    @property
    def is_constant(self) -> bool:
        plain = not (self.updated or self.tensor.is_meta or self.spec)
        return self.derived and plain and self.tensor.nbytes <= MAX_CONSTANT_BYTES

    def values(self) -> torch.Tensor:
        return dtensor.whole(self.tensor.detach()).cpu().contiguous()


def _identity(tensor: torch.Tensor) -> Hashable:
    """Equal for tied weights, also where they are two parameters on one memory."""
    if dtensor.is_distributed(tensor):
        return id(tensor)
    view = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
    return (tensor.untyped_storage()._cdata, *view)


class Store:
    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._by_identity: dict[Hashable, Stored] = {}
        self._by_name: dict[str, Stored] = {}
        self.mesh: dict[str, int] = {}  # that of the DTensors
        for name, parameter in module.named_parameters(remove_duplicate=False):
            self.add(name, parameter)
        saved = module.state_dict(keep_vars=True).keys()
        self._buffers = dict(module.named_buffers(remove_duplicate=False))
        for name, buffer in self._buffers.items():
            self.add(name, buffer, derived=name not in saved)
        for name, values in conventions.derived_buffers(module).items():
            self._by_name[name].tensor = values

    @property
    def tensors(self) -> list[Stored]:
        return list(self._by_identity.values())

    def add(self, name: str, tensor: torch.Tensor, derived: bool = False) -> Stored:
        stored = self._by_identity.setdefault(_identity(tensor), Stored([], tensor, derived))
        if self._by_name.setdefault(name, stored) is not stored:
            return self.add(name + "_", tensor, derived)
        if name not in stored.names:
            stored.names.append(name)
        if dtensor.is_distributed(tensor):
            stored.spec = dtensor.spec(name, tensor)
            self.mesh |= dtensor.mesh_axes(tensor)
        return stored

    def state(self, name: str, initial: torch.Tensor) -> Stored:
        """State that export adds to the model's own. All functions share it by name."""
        stored = self._by_name.get(name) or self.add(name, initial)
        stored.updated = True
        return stored

    def named(self, name: str, constant: torch.Tensor | None) -> Stored:
        """A parameter or buffer, or else the `constant` that tracing has met under this name."""
        stored = self._by_name.get(name)
        if stored and (constant is None or name in self._buffers):
            return stored
        return self.add(name, constant, derived=True)

    def holding(self, tensor: torch.Tensor) -> Stored | None:
        return self._by_identity.get(_identity(tensor))

    def use_checkpoint(self, path: Path) -> None:
        """Renames each tensor to what the checkpoint calls it."""
        saved = checkpoint.contents(path)
        keys = conventions.saved_names(self._module, saved)
        for stored in self.tensors:
            name = next((keys[name] for name in stored.names if name in keys), None)
            if name is None or stored.derived:
                continue
            shape, expected = saved[name].shape, tuple(stored.tensor.shape)
            if shape != expected:
                raise Error(f"{path}: {name} has shape {shape}, but the model's has {expected}")
            stored.names.insert(0, name)
            stored.file = saved[name].file


def check_updates_are_private(tensors: Iterable[Stored]) -> None:
    """In PyTorch an update also changes the tensors that overlap it. Here they would part."""
    storages: dict[int, dict[Stored, np.ndarray]] = {}
    for stored in tensors:
        if stored.spec is None:
            storage = stored.tensor.untyped_storage()._cdata
            storages.setdefault(storage, {})[stored] = _footprint(stored.tensor)
    for footprints in storages.values():
        for a, b in itertools.combinations(footprints, 2):
            if (a.updated or b.updated) and np.shares_memory(footprints[a], footprints[b]):
                raise Error(
                    f"{a.name} and {b.name} overlap in memory, and one is updated:"
                    " make them one tensor, or clone one"
                )


def _footprint(tensor: torch.Tensor) -> np.ndarray:
    """The tensor's bytes, as if its storage began at ORIGIN. They must never be read."""
    size, start = tensor.itemsize, tensor.storage_offset() * tensor.itemsize
    first = as_strided(ORIGIN, (start + 1,), (1,))[start:]
    return as_strided(first, (*tensor.shape, size), (*(size * s for s in tensor.stride()), 1))


def unsaved_values(tensors: Iterable[Stored]) -> dict[str, torch.Tensor]:
    """What the weights file must hold. State without values starts as zeros."""
    found, memories = {}, set()
    for stored in tensors:
        if not stored.file and not stored.tensor.is_meta:
            values = stored.values()
            memory = values.untyped_storage().data_ptr()
            # safetensors refuses tensors that overlap.
            found[stored.name] = values.clone() if memory in memories else values
            memories.add(memory)
    return found
