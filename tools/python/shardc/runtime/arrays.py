"""NumPy arrays and torch tensors as the runtime's tensors, and back."""

import ctypes
import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import Error
from .binding import MAX_RANK, Tensor

# In the order of ShardcDType.
TYPE_NAMES = ["float32", "bfloat16", "float16", "bool", "int8", "int16", "int32", "int64"]
TYPE_NAMES += ["uint8", "uint16", "uint32", "uint64"]
BF16 = TYPE_NAMES.index("bfloat16")
# NumPy has no bfloat16, so integers hold its bits.
STORAGE = tuple(np.dtype("int16" if name == "bfloat16" else name) for name in TYPE_NAMES)


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


@dataclass
class Array:
    type: int
    data: np.ndarray  # dense, of the type's STORAGE

    @staticmethod
    def empty(type: int, shape: tuple[int, ...]) -> "Array":
        return Array(type, np.empty(shape, STORAGE[type]))

    @staticmethod
    def copied(tensor: Tensor) -> "Array":
        array = Array.empty(tensor.type, tuple(tensor.shape[: tensor.rank]))
        if math.prod(array.data.shape):
            ctypes.memmove(array.data.ctypes.data, tensor.data, array.data.nbytes)
        return array

    @staticmethod
    def of(value: Any, name: str, wanted: int) -> "Array":
        """Numbers and lists take the `wanted` type. Arrays keep theirs, even a wrong one."""
        if is_torch(value):
            type_name = str(value.dtype).removeprefix("torch.")
            if type_name == "bfloat16":
                value = value.detach().view(sys.modules["torch"].int16)
            value = value.numpy(force=True)
        else:
            if not hasattr(value, "dtype"):
                value = _converted(value, name, wanted)
            value = np.asarray(value)
            type_name = value.dtype.name
        if type_name not in TYPE_NAMES:
            raise Error(f"{name} has type {type_name}, but the model takes {TYPE_NAMES[wanted]}")
        if value.ndim > MAX_RANK:
            raise Error(f"{name} has {value.ndim} dimensions, and the limit is {MAX_RANK}")
        type = TYPE_NAMES.index(type_name)
        value = value.view(STORAGE[type]) if type == BF16 else value
        return Array(type, np.require(value, STORAGE[type], ["C", "A"]))

    def tensor(self) -> Tensor:
        """It is valid while this array lives."""
        return Tensor(self.data.ctypes.data, self.type, self.data.ndim, self.data.shape)

    def as_numpy(self) -> np.ndarray:
        """bfloat16 is widened to float32."""
        if self.type == BF16:
            return np.asarray(self.data.astype(np.int32) << 16).view(np.float32)
        return self.data

    def as_torch(self) -> Any:
        torch = sys.modules["torch"]
        return torch.from_numpy(self.data).view(getattr(torch, TYPE_NAMES[self.type]))


def _converted(value: Any, name: str, wanted: int) -> np.ndarray:
    refusal = f"{name} cannot be read as a tensor of {TYPE_NAMES[wanted]}"
    if wanted == BF16:
        raise Error(f"{refusal}: pass a torch tensor, or an array of ml_dtypes.bfloat16")
    try:
        given = np.asarray(value)
        converted = given.astype(STORAGE[wanted]) if given.dtype.kind in "biuf" else None
    except ValueError as error:
        raise Error(f"{refusal}: {error}") from error
    if converted is None or (converted.dtype.kind != "f" and not np.array_equal(converted, given)):
        raise Error(refusal)
    return converted
