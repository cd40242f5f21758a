import time


def until(condition, timeout=60, what=None):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still false after {timeout} s: {what() if what else condition}")
        time.sleep(0.02)
    return value
