"""Runs a command so that its caller cannot tell there is a wrapper in between."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NoReturn

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")


def run_child(
    program: str, command: Sequence[str], env: Mapping[str, str], started: Callable[[int], None]
) -> int:
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal sends these to the child as well, and a second Ctrl-C often means "force".
        elif signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _has_the_keyboard():
            child.send_signal(number)

    for name in _PASSED_ON:
        # One that is ignored, as under nohup, must stay ignored for the child to inherit.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    # A handler is not told who sent a signal. Where the system can say, a thread asks it instead.
    asked = _from_the_keyboard() if hasattr(signal, "sigwaitinfo") else []
    with _blocked(asked) as unblock:
        argv = [program, *command[1:]]
        child = subprocess.Popen(argv, env=env, close_fds=False, preexec_fn=unblock)
        started(child.pid)
        for number in early:
            child.send_signal(number)
        if asked:
            threading.Thread(target=_pass_on_untyped, args=(asked, child), daemon=True).start()
        return child.wait()


def exit_like(status: int) -> NoReturn:
    """Exit with a child's status, or die of the signal that it died of."""
    if status < 0 and sys.platform != "win32":
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    if status >= 2**31:
        # Windows gives a status unsigned, such as 0xC000013A for Ctrl-C. Python takes it signed.
        raise SystemExit(status - 2**32)
    raise SystemExit(status if status >= 0 else 128 - status)


def _from_the_keyboard() -> list[int]:
    numbers = (getattr(signal, name) for name in _FROM_THE_KEYBOARD)
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def _blocked(numbers: list[int]) -> Iterator[Callable[[], object] | None]:
    """Yields the way to unblock them, for a child, which would inherit the mask."""
    if not numbers:
        yield None
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    unblock = partial(signal.pthread_sigmask, signal.SIG_SETMASK, before)
    try:
        yield unblock
    finally:
        unblock()


def _pass_on_untyped(numbers: list[int], child: "subprocess.Popen[bytes]") -> None:
    while True:
        heard = signal.sigwaitinfo(numbers)
        if heard.si_code <= 0:  # A process sent it. What is typed comes from the kernel.
            child.send_signal(heard.si_signo)


def _has_the_keyboard() -> bool:
    if sys.platform == "win32":
        return True
    for stream in range(3):
        with suppress(OSError):
            return os.tcgetpgrp(stream) == os.getpgrp()
    return False
