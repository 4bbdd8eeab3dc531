"""A line on stderr that shows long work going on, in a terminal or a notebook."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 0.4
_TICK_SECONDS = 0.2


@contextmanager
def shown(stats: Callable[[], dict[str, Any]]) -> Iterator[None]:
    done, began, before = threading.Event(), time.monotonic(), stats()

    def draw() -> None:
        width = 0
        while not done.wait(_TICK_SECONDS if width else _QUIET_SECONDS):
            now = stats()
            read, cached = ((now[name] - before[name]) / 1e9 for name in ("read_bytes", "cached_bytes"))
            line = f"{time.monotonic() - began:.1f} s, {read:.2f} GB from disk, {cached:.2f} GB from cache"
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
