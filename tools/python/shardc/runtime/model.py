"""`shardc.load`: a compiled library with its running ranks."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from ctypes import POINTER, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from .. import files, progress
from ..errors import Error
from ..files import PathLike
from . import binding
from .arrays import array_of, as_numpy, as_torch, copy_of, is_torch, tensors_of
from .recycling import allocator_like

Weights = PathLike | Mapping[str, Any]


def load(
    library: PathLike, *weights: Weights, threads: int = 0, timeout: float = 0, trace: bool = False
) -> "Model":
    """Starts a compiled library's ranks, and loads `weights` in order.

    Without any, it loads those that export left beside the library. `threads` is the number for
    all ranks, `timeout` the seconds that a rank waits for another; 0 is the runtime's default.
    """
    options = binding.Options(threads=threads, timeout_seconds=timeout, trace=trace)
    model = Model(Path(library), options)
    try:
        beside = (Path(library).with_name(name) for name in (files.INDEX_FILE, files.WEIGHTS_FILE))
        for source in weights or [path for path in beside if path.exists()][:1]:
            model.load(source)
    except BaseException:
        model.close()
        raise
    return model


def _names(infos: Any, count: int) -> list[str]:
    return [os.fsdecode(infos[index].name) for index in range(count)]


def _destroy(library: c_void_p, session: c_void_p) -> None:
    if session:
        binding.library().shardc_session_destroy(session)
    binding.library().shardc_library_destroy(library)


class _Session:
    """Owns the library and its session. A `with` block lends the latter to one thread at a time."""

    def __init__(self, library: c_void_p, options: binding.Options) -> None:
        self._lock, self._handle = threading.Lock(), c_void_p()
        self._finalizer = weakref.finalize(self, _destroy, library, self._handle)
        binding.library().shardc_session_create(library, options, self._handle)

    def __enter__(self) -> c_void_p:
        self._lock.acquire()
        if not self._finalizer.alive:
            self._lock.release()
            raise Error("the model is closed")
        return self._handle

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._finalizer()


class Model:
    """`model(...)` calls the only function, or else `main`; `model["name"](...)` any other."""

    def __init__(self, path: Path, options: binding.Options) -> None:
        self._c = binding.library()
        self._library = c_void_p()
        self._c.shardc_library_open(os.fsencode(path.absolute()), self._library)
        self._session = _Session(self._library, options)

        info = self._c.shardc_library_info(self._library).contents
        self.ranks: int = info.ranks
        self.mesh = {os.fsdecode(axis.name): axis.size for axis in info.axes[: info.axis_count]}
        self.functions = _names(info.functions, info.function_count)
        self.parameters = _names(info.parameters, info.parameter_count)
        self._parameters = {name: info.parameters[i] for i, name in enumerate(self.parameters)}
        self._signatures: dict[str | None, _Signature] = {}
        self._last_call: list[np.ndarray] | None = None  # kept alive for `repeat`

    def close(self) -> None:
        """Stops the ranks and frees their memory."""
        self._session.close()
        self._signatures.clear()
        self._last_call = None

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, name: str | None) -> "Function":
        if name not in self._signatures:
            with self._session:
                info = POINTER(binding.FunctionInfo)()
                self._c.shardc_library_function(self._library, _encoded(name), info)
                self._signatures[name] = _Signature(info.contents)
        return Function(self, self._signatures[name])

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self[None](*args, **kwargs)

    def repeat(self) -> None:
        """Runs the last call again on the shards that the ranks hold, and gathers no result."""
        with self._session as session:
            if self._last_call is None:
                raise Error("there is no successful call to repeat")
            self._c.shardc_session_repeat(session)

    def load(self, weights: Weights) -> None:
        """Sets the parameters and state that a checkpoint or a mapping of tensors holds."""
        with progress.step("Loading the weights"), self._session as session:
            if not isinstance(weights, Mapping):
                self._c.shardc_session_load(session, os.fsencode(weights))
                return
            names = list(filter(weights.__contains__, self.parameters))
            if weights and self.parameters and not names:
                raise Error(f"no tensor has a parameter's name, such as {self.parameters[0]!r}")
            for name in names:
                array = array_of(weights[name], name, self._parameters[name].type)
                self._c.shardc_session_set_parameter(session, _encoded(name), tensors_of([array]))

    def state(self, name: str) -> np.ndarray:
        """A whole state tensor, such as a trained weight."""
        with self._session as session:
            tensor = binding.Tensor()
            self._c.shardc_session_read_state(session, _encoded(name), tensor)
            return as_numpy(copy_of(tensor))

    def zero_state(self, name: str | None = None) -> None:
        """Zeroes one state tensor, or all of them."""
        with self._session as session:
            self._c.shardc_session_zero_state(session, _encoded(name))

    def save_state(self, path: PathLike) -> None:
        """Writes all state as whole tensors, which `load` takes on any mesh."""
        with progress.step("Saving the state"), self._session as session:
            self._c.shardc_session_save_state(session, os.fsencode(path))

    def shard_shape(self, name: str, rank: int) -> tuple[int, ...]:
        """The shape of a rank's share of a parameter or state tensor."""
        if name not in self._parameters:
            raise Error(f"the model has no parameter {name!r}")
        with self._session:
            info, rank = self._parameters[name], self._checked(rank)
            shard = self._c.shardc_library_shard(self._library, info, rank, None)
            return tuple(shard.shape[: shard.rank])

    def parameter_bytes(self, rank: int) -> int:
        """The bytes of parameters and state that a rank holds."""
        with self._session:
            return int(self._c.shardc_library_parameter_bytes(self._library, self._checked(rank)))

    def _checked(self, rank: int) -> int:
        if not 0 <= rank < self.ranks:
            raise Error(f"there is no rank {rank} among {self.ranks}")
        return rank

    def stats(self) -> dict[str, int]:
        """What the runtime counted in the last call."""
        with self._session as session:
            stats = self._c.shardc_session_stats(session)
            return {"bytes_sent": stats.bytes_sent, "collectives": stats.collectives}

    def write_trace(self, path: PathLike) -> None:
        """Writes the timeline of a model that was loaded with `trace`, for Perfetto."""
        with self._session as session:
            self._c.shardc_session_write_trace(session, os.fsencode(path))

    def _call(self, signature: "_Signature", inputs: list[np.ndarray]) -> list[np.ndarray]:
        given = tensors_of(inputs)
        shapes = [array.shape for array in inputs]
        with self._session as session:
            # The runtime tells the results' shapes by filling its own memory. While the inputs'
            # shapes stay the same, it writes straight into new arrays.
            known = shapes == signature.input_shapes
            outputs = [allocate() for allocate in signature.allocators] if known else []
            results = tensors_of(outputs) if known else (binding.Tensor * len(signature.outputs))()
            self._last_call = None
            self._c.shardc_session_call(
                session, signature.name, given, len(given), results, len(results)
            )
            self._last_call = inputs + outputs
            if not known:
                outputs = list(map(copy_of, results))
                signature.input_shapes = shapes
                signature.allocators = list(map(allocator_like, outputs))
            return outputs


def _encoded(name: str | None) -> bytes | None:
    return None if name is None else os.fsencode(name)


class _Signature:
    def __init__(self, info: binding.FunctionInfo) -> None:
        self.name: bytes = info.name
        self.inputs = _names(info.inputs, info.input_count)
        self.input_types = [tensor.type for tensor in info.inputs[: info.input_count]]
        self.outputs = _names(info.outputs, info.output_count)
        # Of the last call.
        self.input_shapes: list[tuple[int, ...]] | None = None
        self.allocators: list[Callable[[], np.ndarray]] = []


class Function:
    """Takes whole tensors by position or name, and returns the outputs by name.

    They are torch tensors if an input is one, and otherwise NumPy arrays.
    """

    def __init__(self, model: Model, signature: _Signature) -> None:
        self._model, self._signature = model, signature
        self.inputs, self.outputs = signature.inputs, signature.outputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        by_name = self.inputs[len(args) :]
        if len(args) > len(self.inputs) or kwargs.keys() != set(by_name):
            given = ", ".join([f"{len(args)} by position", *kwargs])
            function = os.fsdecode(self._signature.name)
            raise Error(f"{function} takes the inputs ({', '.join(self.inputs)}), but got {given}")
        values = [*args, *map(kwargs.get, by_name)]
        inputs = list(map(array_of, values, self.inputs, self._signature.input_types))
        outputs = self._model._call(self._signature, inputs)
        convert = as_torch if any(map(is_torch, values)) else as_numpy
        return dict(zip(self.outputs, map(convert, outputs), strict=True))
