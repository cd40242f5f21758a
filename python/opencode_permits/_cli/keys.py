"""Reads single keys from a terminal.

`click.getchar` cannot time out, and its raw mode would garble what is drawn meanwhile.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Read = Callable[[float], str]
"""Waits at most so many seconds, and returns what was typed."""


@contextmanager
def keys() -> Iterator[Read]:
    if not (sys.stdin and sys.stdin.isatty()):
        yield _nothing
    elif sys.platform == "win32":
        import msvcrt

        yield lambda seconds: _nothing(seconds) or (msvcrt.getwch() if msvcrt.kbhit() else "")
    else:
        import termios
        import tty
        from select import select

        def read(seconds: float) -> str:
            is_ready = select([sys.stdin], [], [], seconds)[0]
            typed = os.read(sys.stdin.fileno(), 64) if is_ready else b""
            if is_ready and not typed:  # The terminal has gone.
                raise KeyboardInterrupt
            return typed.decode(errors="ignore")

        before = termios.tcgetattr(sys.stdin)
        try:
            tty.setcbreak(sys.stdin, termios.TCSANOW)
            yield read
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def _nothing(seconds: float) -> str:
    time.sleep(seconds)
    return ""
