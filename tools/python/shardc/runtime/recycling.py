"""Memory for results. Touching fresh pages can take longer than computing what goes on them."""

import ctypes
import functools
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

LARGE_BYTES = 256 << 10  # malloc keeps smaller blocks at hand anyway


def allocator_like(model: np.ndarray) -> Callable[[], np.ndarray]:
    """Makes new arrays. A large one reuses the memory of one that nothing refers to any more."""
    shape, dtype, size = model.shape, model.dtype, model.nbytes
    if size < LARGE_BYTES:
        return functools.partial(np.empty, shape, dtype)
    spares, loan_of = deque[np.ndarray](maxlen=1), (ctypes.c_char * size).from_buffer

    def allocate() -> np.ndarray:
        memory = spares.pop() if spares else np.empty(size, np.uint8)
        loan = loan_of(memory)  # The array and all its views keep this alive.
        weakref.finalize(loan, spares.append, memory)
        return np.ndarray(shape, dtype, loan)

    return allocate
