"""A C library and its session, kept sound across threads, signals, fork and exit."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Generator
from ctypes import c_void_p
from pathlib import Path
from typing import Any, Literal, TypeVar

from ..errors import Error
from . import binding

EXIT_WAIT_SECONDS = 5  # for the call of a daemon thread to stop
BUSY = "a signal handler cannot use a model that is in the middle of a call"

T = TypeVar("T")

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


def _run_signal_handlers(raised: list[BaseException]) -> Generator[int, None, None]:
    """The runtime resumes this during long work, and stops once `raised` is not empty.

    Python runs pending signal handlers when it resumes a generator. In a plain function they would
    run before its `try` began, and ctypes would drop what they raise. A second handler may still
    raise outside the `try`, which ends the generator.
    """
    while True:
        try:
            yield len(raised)
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)


class Session:
    """One thread at a time uses it. A thread holds `lock` to keep several steps together."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._c = binding.library()
        self._library, self._handle = c_void_p(), c_void_p()
        self._raised: list[BaseException] = []
        self._handlers: Any = _run_signal_handlers(self._raised)
        self._borrowed: set[str] = set()
        _sessions.add(self)

    def open(self, path: Path, options: binding.Options) -> None:
        with self.lock:
            self._c.shardc_library_open(os.fsencode(path.absolute()), self._library)
            self._c.shardc_session_create(self._library, options, self._handle)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a `shardc_session_` function."""
        with self.lock:
            try:
                if not self._handle or self._handlers.gi_running:
                    raise Error(BUSY if self._handle else "the model is closed")
                if not self._handlers.gi_suspended:
                    self._set_interrupt_check()
                return function(self._handle, *arguments)
            finally:
                if self._raised:
                    self._raise_interruption()

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a `shardc_library_` function."""
        return self.run(lambda _: function(self._library, *arguments))

    def borrow(self, memory: Literal["results", "state"], work: Callable[[], T]) -> T:
        """Runs `work`, which has the session fill its own `memory`, and then copies from there.

        A signal handler may run between the two. It must not refill or free that memory.
        """
        with self.lock:
            if memory in self._borrowed:
                raise Error(BUSY)
            try:
                self._borrowed.add(memory)
                return work()
            finally:
                self._borrowed.discard(memory)

    def close(self) -> None:
        with self.lock:
            if self._handlers.gi_running or self._borrowed:
                raise Error(BUSY)
            # Whatever interrupts this, nothing is left that could be destroyed twice.
            handle, library = self._handle, self._library
            self._handle, self._library = c_void_p(), c_void_p()
            self._c.shardc_session_destroy(handle)
            self._c.shardc_library_destroy(library)

    def shut_down(self) -> None:
        """Closes a session whose model is gone, or whose process exits.

        At exit a daemon thread may still use it. SystemExit ends that thread without a traceback.
        """
        self._raised.append(_Exit())
        self._raised.append(_Exit())  # A second request stops even an update of state.
        if self.lock.acquire(timeout=EXIT_WAIT_SECONDS):
            try:
                self.close()
            finally:
                self.lock.release()

    def _set_interrupt_check(self) -> None:
        handlers = _run_signal_handlers(self._raised)
        next(handlers)
        # A generator that has ended counts as two requests to stop.
        self._check = binding.InterruptCheck(functools.partial(next, handlers, 2))
        self._c.shardc_session_set_interrupt_check(self._handle, self._check, None)
        self._handlers = handlers

    def _raise_interruption(self) -> None:
        error = self._raised[0]
        if isinstance(error, _Exit):
            if threading.current_thread() is not threading.main_thread():
                raise SystemExit from None
        elif not self._handlers.gi_running:
            self._raised.clear()
            raise error from None


class _Exit(BaseException):
    """Marks the exit of the process in the list of raised exceptions."""


def _after_fork() -> None:
    """The thread that held a lock does not exist in the child. The runtime refuses calls there."""
    for session in _sessions:
        session.lock, session._borrowed = threading.RLock(), set()


os.register_at_fork(after_in_child=_after_fork)
