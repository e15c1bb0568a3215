"""What the command is doing, shown on standard error once the work has grown long."""

import sys
import threading
import time
from typing import Self

# Seconds. A terminal's line is redrawn; a log gets a new one at each of these intervals.
IN_TERMINAL, IN_LOG = 0.5, 15.0


class Progress:
    def __init__(self, stage: str) -> None:
        self._stage: str | None = stage
        self._terminal, self._width = sys.stderr.isatty(), 0
        self._lock, self._done = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._erase()

    def stage(self, name: str, quiet: bool = False) -> None:
        """A `quiet` stage leaves the screen to standard output."""
        with self._lock:
            self._erase()
            self._stage = None if quiet else name

    def say(self, line: str) -> None:
        with self._lock:
            self._erase()
            print(line, file=sys.stderr)

    def _tick(self) -> None:
        start = time.monotonic()
        while not self._done.wait(IN_TERMINAL if self._terminal else IN_LOG):
            with self._lock:
                self._erase()
                if self._stage is not None:
                    line = f"jaxeb: {self._stage} ({time.monotonic() - start:.0f} s)"
                    print(line, end="" if self._terminal else "\n", file=sys.stderr, flush=True)
                    self._width = len(line) * self._terminal

    def _erase(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
            self._width = 0
