"""`shardc.load`: a compiled library with its running ranks."""

import os
import weakref
from collections.abc import Callable, Mapping
from ctypes import POINTER, c_char_p
from pathlib import Path
from typing import Any

import numpy as np

from .. import files, progress
from ..errors import Error
from ..files import PathLike
from . import binding
from .arrays import array_of, as_numpy, as_torch, copy_of, is_torch, tensors_of
from .recycling import allocator_like
from .session import Session

Weights = PathLike | Mapping[str, Any]


def load(
    library: PathLike, *weights: Weights, threads: int = 0, timeout: float = 0, trace: bool = False
) -> "Model":
    """Starts a compiled library's ranks, and loads `weights` in order.

    Without any, it loads those beside the library, which must be of the export that it was compiled
    from. `threads` is the number for all ranks, `timeout` the seconds that a rank waits for
    another; 0 is the runtime's default.
    """
    options = binding.Options(threads=threads, timeout_seconds=timeout, trace=trace)
    model = Model(Path(library), options)
    try:
        for source in weights:
            model.load(source)
        if not weights:
            model._load_export(Path(library).parent)
    except BaseException:
        model.close()
        raise
    return model


def _names(infos: Any, count: int) -> list[str]:
    return [os.fsdecode(infos[index].name) for index in range(count)]


class Model:
    """`model(...)` calls the only function, or else `main`; `model["name"](...)` any other."""

    def __init__(self, path: Path, options: binding.Options) -> None:
        self._c = binding.library()
        self._session = Session()
        weakref.finalize(self, self._session.shut_down)
        self._session.open(path, options)

        info = self._session.ask(self._c.shardc_library_info).contents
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

    def __getstate__(self) -> None:
        raise Error(
            "a running model cannot be copied or pickled: save its state, and load it again"
        )

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, name: str | None) -> "Function":
        if name not in self._signatures:
            with self._session.lock:
                info = POINTER(binding.FunctionInfo)()
                self._session.ask(self._c.shardc_library_function, _encoded(name), info)
                self._signatures[name] = _Signature(info.contents)
        return Function(self, self._signatures[name])

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self[None](*args, **kwargs)

    def repeat(self) -> None:
        """Runs the last call again on the shards that the ranks hold, and gathers no result."""
        with self._session.lock:
            if self._last_call is None:
                raise Error("there is no successful call to repeat")
            self._session.run(self._c.shardc_session_repeat)

    def load(self, weights: Weights) -> None:
        """Sets the parameters and state that a checkpoint or a mapping of tensors holds."""
        with progress.step("Loading the weights"), self._session.lock:
            if isinstance(weights, str | bytes | os.PathLike):
                self._session.run(self._c.shardc_session_load, os.fsencode(weights))
                return
            if not isinstance(weights, Mapping):
                kind = type(weights).__name__
                raise Error(f"weights must be a path or a dictionary of tensors, not {kind}")
            names = [_encoded(str(name)) for name in weights]
            listed = (c_char_p * len(names))(*names)
            self._session.ask(self._c.shardc_library_check_names, listed, len(names))
            for own, name in self._sources(weights).items():
                tensor = array_of(weights[name], name, self._parameters[own].type)
                self._session.run(
                    self._c.shardc_session_set_parameter, _encoded(own), tensors_of([tensor])
                )

    def _sources(self, weights: Mapping[str, Any]) -> dict[str, str]:
        """The key of each parameter that `weights` holds. A tied one's copies must be equal."""
        sources: dict[str, str] = {}
        for name in weights:
            own = self._own_name(str(name))
            if own and (first := sources.setdefault(own, name)) != name:
                a, b = (array_of(weights[n], n, self._parameters[own].type) for n in (first, name))
                if a.tobytes() != b.tobytes():
                    both = f"tensors '{first}' and '{name}'"
                    raise Error(f"{both} differ, but are one tied weight in the model")
        return sources

    def _own_name(self, name: str) -> str | None:
        """The main name of the parameter with this name or alias."""
        index = self._session.ask(self._c.shardc_library_find_parameter, _encoded(name))
        return None if index < 0 else self.parameters[index]

    def _load_export(self, folder: Path) -> None:
        if (folder / files.INDEX_FILE).exists() or (folder / files.WEIGHTS_FILE).exists():
            with progress.step("Loading the weights"):
                self._session.run(self._c.shardc_session_load_export, os.fsencode(folder))

    def state(self, name: str) -> np.ndarray:
        """A whole state tensor, such as a trained weight."""

        def read() -> np.ndarray:
            tensor = binding.Tensor()
            self._session.run(self._c.shardc_session_read_state, _encoded(name), tensor)
            return copy_of(tensor)

        return as_numpy(self._session.borrow("state", read))

    def zero_state(self, name: str | None = None) -> None:
        """Zeroes one state tensor, or all of them; trained weights must then be loaded again."""
        self._session.run(self._c.shardc_session_zero_state, _encoded(name))

    def save_state(self, path: PathLike) -> None:
        """Writes all state as whole tensors, which `load` takes on any mesh."""
        with progress.step("Saving the state"):
            self._session.run(self._c.shardc_session_save_state, os.fsencode(path))

    def shard_shape(self, name: str, rank: int) -> tuple[int, ...]:
        """The shape of a rank's share of a parameter or state tensor."""
        if not (own := self._own_name(name)):
            raise Error(f"the model has no parameter {name!r}")
        info, rank = self._parameters[own], self._checked(rank)
        shard = self._session.ask(self._c.shardc_library_shard, info, rank, None)
        return tuple(shard.shape[: shard.rank])

    def parameter_bytes(self, rank: int) -> int:
        """The bytes of parameters and state that a rank holds."""
        return int(self._session.ask(self._c.shardc_library_parameter_bytes, self._checked(rank)))

    def _checked(self, rank: int) -> int:
        if not 0 <= rank < self.ranks:
            raise Error(f"there is no rank {rank} among {self.ranks}")
        return rank

    def stats(self) -> dict[str, int]:
        """What the runtime counted in the last call."""
        stats = self._session.run(self._c.shardc_session_stats)
        return {"bytes_sent": stats.bytes_sent, "collectives": stats.collectives}

    def write_trace(self, path: PathLike) -> None:
        """Writes the timeline of a model that was loaded with `trace`, for Perfetto."""
        self._session.run(self._c.shardc_session_write_trace, os.fsencode(path))

    def _call(self, signature: "_Signature", inputs: list[np.ndarray]) -> list[np.ndarray]:
        given = tensors_of(inputs)
        shapes = [array.shape for array in inputs]

        def call(results: Any, arrays: list[np.ndarray]) -> Any:
            self._last_call = None
            arguments = signature.name, given, len(given), results, len(results)
            self._session.run(self._c.shardc_session_call, *arguments)
            self._last_call = arrays
            return results

        with self._session.lock:
            # The runtime tells the results' shapes by filling its own memory. While the inputs'
            # shapes stay the same, it writes straight into new arrays.
            if shapes == signature.input_shapes:
                outputs = [allocate() for allocate in signature.allocators]
                call(tensors_of(outputs), inputs + outputs)
                return outputs
            blanks = (binding.Tensor * len(signature.outputs))()
            outputs = self._session.borrow(
                "results", lambda: list(map(copy_of, call(blanks, inputs)))
            )
            allocators = list(map(allocator_like, outputs))
            signature.input_shapes, signature.allocators = shapes, allocators
            return outputs


def _encoded(name: str | None) -> bytes | None:
    return None if name is None else os.fsencode(name)


class _Signature:
    def __init__(self, info: binding.FunctionInfo) -> None:
        self.name: bytes = info.name
        self.inputs = _names(info.inputs, info.input_count)
        self.input_types = [tensor.type for tensor in info.inputs[: info.input_count]]
        self.outputs = _names(info.outputs, info.output_count)
        # These describe the last call.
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
