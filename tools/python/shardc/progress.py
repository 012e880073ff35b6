"""Shows long steps on a terminal. Anywhere else it prints nothing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

TICK_SECONDS = 0.5


@contextmanager
def step(title: str) -> Iterator[None]:
    """Keeps a line with `title` and the time so far, once the block has run for one tick."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    start, finished = time.monotonic(), threading.Event()

    def show() -> None:
        shown = False
        while not finished.wait(TICK_SECONDS):
            print(f"\r{title} ... {time.monotonic() - start:.0f} s", end="", file=sys.stderr)
            sys.stderr.flush()
            shown = True
        if shown:
            print(file=sys.stderr)

    ticker = threading.Thread(target=show)
    ticker.start()
    try:
        yield
    finally:
        finished.set()
        ticker.join()
