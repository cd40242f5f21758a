"""Runs a command so that its caller cannot tell there is a wrapper in between."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")


def run_child(
    program: str, command: Sequence[str], env: Mapping[str, str], started: Callable[[int], None]
) -> int:
    """It takes over this process's signals for good, so the caller should exit afterwards."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal sends these to the child as well, and a second Ctrl-C often means "force".
        elif signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _has_the_keyboard():
            child.send_signal(number)

    for number in _heeded(_PASSED_ON):
        signal.signal(number, pass_on)
    spawned = subprocess.Popen([program, *command[1:]], env=env, close_fds=False)
    if hasattr(signal, "sigwaitinfo") and (numbers := _heeded(_FROM_THE_KEYBOARD)):
        # A handler is not told who sent a signal. A thread can ask, if all threads block it.
        # They are blocked only now, or the child would inherit the block.
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        threading.Thread(target=_pass_on_untyped, args=(numbers, spawned), daemon=True).start()
    child = spawned  # Until here, every signal is kept in `early`.
    started(child.pid)
    for number in early:
        child.send_signal(number)
    return child.wait()


def _heeded(names: Iterable[str]) -> list[int]:
    """A signal that is ignored, as under nohup, must stay ignored for the child to inherit."""
    numbers = (getattr(signal, name) for name in names if hasattr(signal, name))
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def _pass_on_untyped(numbers: list[int], child: subprocess.Popen[bytes]) -> None:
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
