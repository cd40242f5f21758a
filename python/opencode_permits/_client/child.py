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
    child: subprocess.Popen[bytes] | _Spawned | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal sends these to the child as well, and a second Ctrl-C often means "force".
        elif signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _has_the_keyboard():
            child.send_signal(number)

    for number in _heeded(_PASSED_ON):
        signal.signal(number, pass_on)
    argv = [program, *command[1:]]
    if hasattr(signal, "sigwaitinfo") and (numbers := _heeded(_FROM_THE_KEYBOARD)):
        # A handler is not told who sent a signal. A thread can ask, if all threads block it.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        child = _Spawned(argv, env, blocked=before)
        threading.Thread(target=_pass_on_untyped, args=(numbers, child), daemon=True).start()
    else:
        child = subprocess.Popen(argv, env=env, close_fds=False)
    started(child.pid)
    for number in early:
        child.send_signal(number)
    return child.wait()


class _Spawned:
    """As Popen, which can set a child's signal mask only in a way that is unsafe beside threads."""

    def __init__(self, argv: list[str], env: Mapping[str, str], blocked: Iterable[int]) -> None:
        restored = signal.SIGPIPE, signal.SIGXFSZ  # Python ignores these, and a child must not.
        self.pid = os.posix_spawnp(argv[0], argv, env, setsigmask=blocked, setsigdef=restored)
        self._has_ended = False

    def send_signal(self, number: int) -> None:
        if not self._has_ended:  # Its pid may be another process's by now.
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self) -> int:
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # Our caller ignores SIGCHLD, so the system kept no status.
            return 0
        finally:
            self._has_ended = True


def _heeded(names: Iterable[str]) -> list[int]:
    """A signal that is ignored, as under nohup, must stay ignored for the child to inherit."""
    numbers = (getattr(signal, name) for name in names if hasattr(signal, name))
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def _pass_on_untyped(numbers: list[int], child: _Spawned) -> None:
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
