"""The tensors that outlive a call: parameters, buffers and optimiser state."""

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from safetensors import safe_open

from .. import checkpoint
from ..errors import Error
from ..huggingface import conventions, experts
from ..spmd.sharding import Spec
from ..spmd.types import Type
from . import dtensor
from .complex_ops import as_real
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
    counter: "Stored | None" = None  # the step count that belongs to a moment
    updated: bool = False
    optional: bool = False  # state that export adds, and that starts as zeros
    saved: checkpoint.Saved | None = None  # its place in the checkpoint
    assembled: torch.Tensor | None = None  # its values, if made of other tensors of the checkpoint

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def type(self) -> Type:
        """A complex tensor is stored as pairs of reals."""
        shape = (*self.tensor.shape, *[2] * self.tensor.is_complex())
        try:
            return Type(dtype_name(self.tensor.dtype.to_real()), shape)
        except Unsupported as reason:
            raise Error(f"{self.name} has {reason}, which shardc does not support") from None

    @property
    def is_constant(self) -> bool:
        plain = not (self.updated or self.tensor.is_meta or self.spec)
        return self.derived and plain and self.tensor.nbytes <= MAX_CONSTANT_BYTES

    def values(self) -> torch.Tensor:
        if self.assembled is not None:
            return self.assembled
        return as_real(dtensor.whole(self.tensor.detach()).cpu()).contiguous()


def identity(tensor: torch.Tensor) -> Hashable:
    """A key that tied weights share, even if they are two parameters on one storage."""
    if dtensor.is_distributed(tensor):
        return id(tensor)
    view = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
    return (tensor.untyped_storage()._cdata, *view)


class Store:
    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._by_identity: dict[Hashable, Stored] = {}
        self._by_name: dict[str, Stored] = {}
        self._saved: dict[str, checkpoint.Saved] = {}  # the checkpoint's tensors
        self._unread: dict[str, checkpoint.Saved] = {}  # saved tensors that the model lacks
        self._rearranged: set[str] = set()  # saved tensors that transformers would convert
        self.mesh: dict[str, int] = {}  # the DTensors' mesh
        for name, parameter in module.named_parameters(remove_duplicate=False):
            self.add(name, parameter)
        saved = module.state_dict(keep_vars=True).keys()
        self._buffers = dict(module.named_buffers(remove_duplicate=False))
        for name, buffer in self._buffers.items():
            self.add(name, buffer, derived=name not in saved)
        self._checkpointed = {stored for stored in self.tensors if not stored.derived}
        for name, values in conventions.derived_buffers(module).items():
            self._by_name[name].tensor = values

    @property
    def tensors(self) -> list[Stored]:
        return list(self._by_identity.values())

    def add(self, name: str, tensor: torch.Tensor, derived: bool = False) -> Stored:
        if tensor.layout != torch.strided:
            raise Error(f"{name} is sparse, which shardc does not support: use to_dense()")
        stored = self._by_identity.setdefault(identity(tensor), Stored([], tensor, derived))
        if self._by_name.setdefault(name, stored) is not stored:
            return self.add(name + "_", tensor, derived)
        if name not in stored.names:
            stored.names.append(name)
        if dtensor.is_distributed(tensor):
            stored.spec = dtensor.spec(name, tensor)
            self.mesh |= dtensor.mesh_axes(tensor.device_mesh)
        return stored

    def state(self, name: str, initial: torch.Tensor) -> Stored:
        """State that export adds to the model's own. All functions share it by name.

        It starts from the checkpoint if that has it, and else from `initial`, which stands for
        zeros if it is on the meta device.
        """
        stored = self._by_name.get(name)
        if not stored:
            stored = self.add(name, initial)
            stored.optional = initial.is_meta
            self._unread.pop(name, None)
            if name in self._saved:
                _link(stored, self._saved[name])
        stored.updated = True
        return stored

    def named(self, name: str, constant: torch.Tensor | None) -> Stored:
        """A parameter or buffer, or else the `constant` that tracing has met under this name."""
        stored = self._by_name.get(name)
        if stored and (constant is None or name in self._buffers):
            return stored
        return self.add(name, constant, derived=True)

    def holding(self, tensor: torch.Tensor) -> Stored | None:
        return self._by_identity.get(identity(tensor))

    def use_checkpoint(self, path: Path) -> None:
        """Renames each tensor to what the checkpoint calls it."""
        saved = self._saved = checkpoint.contents(path)
        keys = conventions.saved_names(self._module, saved)
        for stored in self.tensors:
            found = {keys[name]: saved[keys[name]] for name in stored.names if name in keys}
            if not found or stored.derived:
                continue
            if len(found) > 1:
                _check_tied_values(path, found)
            name = next(iter(found))
            stored.names.insert(0, name)
            _link(stored, saved[name])
        known = {keys[name] for name in self._by_name if name in keys}
        # What extends a tensor's name, as "weight.exp_avg" does, is its optimizer's state.
        self._unread = {
            key: x for key, x in saved.items() if not {key, key.rpartition(".")[0]} & known
        }
        self._rearranged = saved.keys() - keys.values()
        self._assemble(path)

    def _assemble(self, path: Path) -> None:
        """Builds the tensors that cannot be read in place. They go into the export's own file."""

        def read(key: str) -> torch.Tensor:
            with safe_open(self._saved[key].file, "pt") as file:
                return file.get_tensor(key)

        for name, values, keys in experts.assembled_tensors(self._module, self._rearranged, read):
            stored = self._by_name.get(name)
            if not stored or stored.saved:
                continue
            if values.shape != stored.tensor.shape:
                raise Error(
                    f"{path}: the parts of {name}, such as {min(keys)}, make the shape"
                    f" {tuple(values.shape)}, but the model's has {tuple(stored.tensor.shape)}"
                )
            stored.assembled = values.to(stored.tensor.dtype).contiguous()
            self._rearranged = self._rearranged - set(keys)
            self._unread = {key: x for key, x in self._unread.items() if key not in keys}

    def check_checkpoint(self, path: Path, used: Sequence[Stored], zeros: Set[Stored]) -> None:
        """Refuses a checkpoint that leaves a `used` tensor with no values, or with the wrong ones.

        The module's own values stand in for what it lacks, such as a new head, unless it seems to
        hold those tensors under other names.
        """
        used = [stored for stored in used if stored.assembled is None]
        lacking = [stored for stored in used if not stored.saved and stored not in zeros]
        if missing := [stored.name for stored in lacking if stored.tensor.is_meta]:
            more = f" and {len(missing) - 3} more tensors" if len(missing) > 3 else ""
            found = f"; it has {min(self._unread)}" if self._unread else ""
            raise Error(f"{path} lacks {', '.join(missing[:3])}{more}{found}")
        own = [s for s in used if not s.saved and s in self._checkpointed]
        matched = [stored for stored in self.tensors if stored.saved]
        if own and not matched:
            found = f"; one is named {min(self._unread)}" if self._unread else ""
            raise Error(f"{path} has none of the model's names, such as {own[0].name}{found}")
        by_shape = {saved.shape: key for key, saved in self._unread.items()}
        rearranged = min(self._rearranged, default=None)
        suspects = ((s, by_shape.get(tuple(s.tensor.shape), rearranged)) for s in own)
        suspect = next(((s.name, key) for s, key in suspects if key), None)
        if suspect and any(map(_awaits_checkpoint, matched)):
            raise Error(
                f"{path} lacks {suspect[0]}, but has {suspect[1]}, which the model lacks: rename or"
                " remove that, or load the checkpoint into the module first"
            )


def _link(stored: Stored, saved: checkpoint.Saved) -> None:
    if saved.shape != (expected := tuple(stored.tensor.shape)):
        raise Error(
            f"{saved.file}: {stored.name} has shape {saved.shape}, but the model's has {expected}"
        )
    stored.saved = saved


def _check_tied_values(path: Path, tensors: dict[str, checkpoint.Saved]) -> None:
    (first, checksum), *others = checkpoint.checksums(tensors).items()
    if different := [name for name, other in others if other != checksum]:
        raise Error(
            f"{path}: {first} and {different[0]} differ, but are one tied weight in the model:"
            " untie them, or remove one from the checkpoint"
        )


def _awaits_checkpoint(stored: Stored) -> bool:
    """Whether the module has other values than the checkpoint, as a new one does."""
    if stored.tensor.is_meta or not stored.saved:
        return False
    with safe_open(stored.saved.file, "pt") as file:
        return not torch.equal(
            file.get_tensor(stored.name).to(stored.tensor.dtype), stored.values()
        )


def check_updates_are_private(tensors: Iterable[Stored]) -> None:
    """Refuses updates of overlapping tensors, which PyTorch shares and we store apart."""
    storages: dict[int, dict[Stored, np.ndarray]] = {}
    for stored in tensors:
        if stored.spec is None:
            storage = stored.tensor.untyped_storage()._cdata
            storages.setdefault(storage, {})[stored] = _footprint(stored.tensor)
    for footprints in storages.values():
        for a, b in _pairs_within_reach(footprints):
            if (a.updated or b.updated) and np.shares_memory(footprints[a], footprints[b]):
                raise Error(
                    f"{a.name} and {b.name} overlap in memory, and one is updated:"
                    " make them one tensor, or clone one"
                )


def _pairs_within_reach(footprints: dict[Stored, np.ndarray]) -> Iterator[tuple[Stored, Stored]]:
    """The pairs whose byte ranges intersect. Thousands of tensors may share one buffer."""
    bounds = {stored: byte_bounds(footprint) for stored, footprint in footprints.items()}
    reaching: list[Stored] = []
    for stored in sorted(bounds, key=bounds.__getitem__):
        reaching = [other for other in reaching if bounds[other][1] > bounds[stored][0]]
        yield from ((other, stored) for other in reaching)
        reaching.append(stored)


def _footprint(tensor: torch.Tensor) -> np.ndarray:
    """The tensor's bytes, as if its storage began at ORIGIN. They must never be read."""
    size, start = tensor.itemsize, tensor.storage_offset() * tensor.itemsize
    first = as_strided(ORIGIN, (start + 1,), (1,))[start:]
    return as_strided(first, (*tensor.shape, size), (*(size * s for s in tensor.stride()), 1))


def unsaved_values(tensors: Iterable[Stored]) -> dict[str, torch.Tensor]:
    """What the weights file must hold."""
    found, memories = {}, set()
    for stored in tensors:
        if stored.assembled is not None or (not stored.saved and not stored.tensor.is_meta):
            values = stored.values()
            memory = values.untyped_storage().data_ptr()
            # safetensors refuses tensors that overlap.
            found[stored.name] = values.clone() if memory in memories else values
            memories.add(memory)
    return found
