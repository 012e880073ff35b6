"""NumPy arrays and torch tensors as the runtime's tensors, and back.

In between, a tensor is a dense NumPy array whose dtype is one of DTYPES. Every call passes through
here once per tensor, and on small models that costs more than the model does.
"""

import ctypes
import struct
import sys
from typing import Any

import numpy as np

from ..errors import Error
from ..spmd.types import ELEMENT_TYPES
from .binding import MAX_RANK, Tensor

TYPE_NAMES = list(ELEMENT_TYPES.values())
# NumPy has no bfloat16, so a record holds its bits.
BF16 = np.dtype([("bfloat16", np.int16)], align=True)
DTYPES = [BF16 if name == "bfloat16" else np.dtype(name) for name in TYPE_NAMES]

_TYPE_OF = {dtype: type for type, dtype in enumerate(DTYPES)}
# A Tensor's bytes, by its rank. Packing is several times as fast as setting its fields.
_PACKERS = [struct.Struct(f"Pii{r}q{8 * (MAX_RANK - r)}x").pack for r in range(MAX_RANK + 1)]
_start_of = (ctypes.c_char * 0).from_buffer


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def array_of(value: Any, name: str, wanted: int) -> np.ndarray:
    """Numbers and lists take the `wanted` type. Arrays keep theirs, even a wrong one."""
    array = value if type(value) is np.ndarray else _as_ndarray(value, name, wanted)
    if array.dtype not in _TYPE_OF:
        dtype = DTYPES[_type_named(array.dtype.name, name, wanted)]
        array = array.view(BF16) if dtype == BF16 else array.astype(dtype)  # swaps bytes
    if array.ndim > MAX_RANK:
        raise Error(f"{name} has {array.ndim} dimensions, and the limit is {MAX_RANK}")
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def tensors_of(arrays: list[np.ndarray]) -> Any:
    """A C array of Tensor, which is valid while `arrays` live."""
    packed = [_PACKERS[a.ndim](_address(a), _TYPE_OF[a.dtype], a.ndim, *a.shape) for a in arrays]
    return (Tensor * len(arrays)).from_buffer_copy(b"".join(packed))


def copy_of(tensor: Tensor) -> np.ndarray:
    array = np.empty(tensor.shape[: tensor.rank], DTYPES[tensor.type])
    if array.size:
        ctypes.memmove(_address(array), tensor.data, array.nbytes)
    return array


def as_numpy(array: np.ndarray) -> np.ndarray:
    """bfloat16 is widened to float32."""
    if array.dtype is not BF16:
        return array
    return np.asarray(array.view(np.int16).astype(np.int32) << 16).view(np.float32)


def as_torch(array: np.ndarray) -> Any:
    torch = sys.modules["torch"]
    if array.dtype is not BF16:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def _address(array: np.ndarray) -> int:
    """The array's address. Asking ctypes takes a third of the time of asking NumPy."""
    return ctypes.addressof(_start_of(array)) if array.flags.writeable else array.ctypes.data


def _type_named(type_name: str, name: str, wanted: int) -> int:
    if type_name not in TYPE_NAMES:
        raise Error(f"{name} has type {type_name}, but the model takes {TYPE_NAMES[wanted]}")
    return TYPE_NAMES.index(type_name)


def _as_ndarray(value: Any, name: str, wanted: int) -> np.ndarray:
    jax = sys.modules.get("jax")
    if (
        jax
        and isinstance(value, jax.Array)
        and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    ):
        value = jax.random.key_data(value)
    if not is_torch(value):
        return np.asarray(value) if hasattr(value, "dtype") else _converted(value, name, wanted)
    if value.is_meta:
        raise Error(f"{name} is on the meta device, and so has no values")
    if DTYPES[_type_named(str(value.dtype).removeprefix("torch."), name, wanted)] is BF16:
        bits = value.detach().view(sys.modules["torch"].int16)
        return np.asarray(bits.numpy(force=True)).view(BF16)
    return np.asarray(value.numpy(force=True))


def _converted(value: Any, name: str, wanted: int) -> np.ndarray:
    refusal = f"{name} cannot be read as a tensor of {TYPE_NAMES[wanted]}"
    if DTYPES[wanted] is BF16:
        raise Error(f"{refusal}: pass a torch tensor, or an array of ml_dtypes.bfloat16")
    try:
        given = np.asarray(value)
        converted = given.astype(DTYPES[wanted]) if given.dtype.kind in "biuf" else None
    except ValueError as error:
        raise Error(f"{refusal}: {error}") from error
    if converted is None or (converted.dtype.kind != "f" and not np.array_equal(converted, given)):
        raise Error(refusal)
    return converted
