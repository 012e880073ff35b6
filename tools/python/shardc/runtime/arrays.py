"""NumPy arrays and torch tensors as the runtime's tensors, and back.

In between, a tensor is a dense NumPy array whose dtype is one of DTYPES. Every call passes through
here once per tensor, and on small models that costs more than the model does.
"""

import ctypes
import functools
import struct
import sys
from typing import Any

import numpy as np

from ..errors import Error
from ..spmd.types import ELEMENT_TYPES, FP8
from .binding import MAX_RANK, Tensor

TYPE_NAMES = list(ELEMENT_TYPES.values())
# NumPy has neither bfloat16 nor 8-bit floats, so a record holds the bits of each.
_BITS = {"bfloat16": "int16"} | {ELEMENT_TYPES[dtype]: "uint8" for dtype in FP8}
DTYPES = [np.dtype([(n, _BITS[n])] if n in _BITS else n, align=True) for n in TYPE_NAMES]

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
        array = array.view(dtype) if dtype.names else array.astype(dtype)  # swaps bytes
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
    """The types that NumPy lacks are widened to float32."""
    if not array.dtype.names:
        return array
    (name,) = array.dtype.names
    if name == "bfloat16":
        return np.asarray(array[name].astype(np.int32) << 16).view(np.float32)
    return np.asarray(_fp8_values(name)[array[name]])


@functools.cache
def _fp8_values(name: str) -> np.ndarray:
    """The number that each byte stands for, in a type such as float8_e4m3fn."""
    exponent_bits, mantissa_bits = int(name[8]), int(name[10])
    exponents, mantissas = np.divmod(np.arange(128), 1 << mantissa_bits)
    bias = (1 << exponent_bits - 1) - (not name.endswith("fnuz"))
    fractions = (exponents > 0) + mantissas / (1 << mantissa_bits)
    sizes = np.ldexp(fractions, np.maximum(exponents, 1) - bias)
    if name.endswith("fn"):
        sizes[-1] = np.nan
    elif not name.endswith("fnuz"):
        sizes[-(1 << mantissa_bits) :] = [np.inf] + [np.nan] * ((1 << mantissa_bits) - 1)
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    if name.endswith("fnuz"):
        values[128] = -np.nan
    return values


def as_torch(array: np.ndarray) -> Any:
    torch = sys.modules["torch"]
    if not array.dtype.names:
        return torch.from_numpy(array)
    (name,) = array.dtype.names
    return torch.from_numpy(array[name]).view(getattr(torch, name))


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
    dtype = DTYPES[_type_named(str(value.dtype).removeprefix("torch."), name, wanted)]
    if dtype.names:
        bits = value.detach().view(getattr(sys.modules["torch"], _BITS[dtype.names[0]]))
        return np.asarray(bits.numpy(force=True)).view(dtype)
    return np.asarray(value.numpy(force=True))


def _converted(value: Any, name: str, wanted: int) -> np.ndarray:
    type_name = TYPE_NAMES[wanted]
    refusal = f"{name} cannot be read as a tensor of {type_name}"
    if DTYPES[wanted].names:
        raise Error(f"{refusal}: pass a torch tensor, or an array of ml_dtypes.{type_name}")
    try:
        given = np.asarray(value)
        converted = given.astype(DTYPES[wanted]) if given.dtype.kind in "biuf" else None
    except ValueError as error:
        raise Error(f"{refusal}: {error}") from error
    if converted is None or (converted.dtype.kind != "f" and not np.array_equal(converted, given)):
        raise Error(refusal)
    return converted
