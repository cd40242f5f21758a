"""Locks that the system frees when their holder dies.

filelock would not do. A package's build needs these before any library is installed, and filelock
imports asyncio, which is too heavy for hundreds of waiting `run`s.
"""

import sys
from pathlib import Path
from typing import IO

if sys.platform == "win32":
    import msvcrt

    def try_lock(file: IO[bytes]) -> bool:
        """Take the lock alone, until the file is closed."""
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def unlock(file: IO[bytes]) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

    def hold(descriptor: int) -> None:
        """Having the file open is enough, since Windows then refuses to remove it."""

    def remove_unless_held(path: Path) -> bool:
        try:
            path.unlink()
        except PermissionError:
            return False
        return True

else:
    import fcntl

    def try_lock(file: IO[bytes]) -> bool:
        """Take the lock alone, until the file is closed."""
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(file: IO[bytes]) -> None:
        """Closing the file is not enough if another thread has forked meanwhile."""
        fcntl.flock(file, fcntl.LOCK_UN)

    def hold(descriptor: int) -> None:
        """Keep the file from `remove_unless_held`. Any number of processes can."""
        fcntl.flock(descriptor, fcntl.LOCK_SH)

    def remove_unless_held(path: Path) -> bool:
        with path.open("r+b") as file:
            if free := try_lock(file):
                path.unlink()
        return free
