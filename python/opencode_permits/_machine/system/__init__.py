"""Asks the operating system about memory and processes. Any call here may block."""


def total_memory() -> int:
    from .memory import total_and_free  # loads psutil, which would slow the sidecar's start

    return total_and_free()[0]
