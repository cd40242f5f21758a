"""Bounds the work that one line can cause."""

MAX_LENGTH = 100_000
MAX_STEPS = 4_000
MAX_DEPTH = 32
# Searching or copying this much text takes about as long as reading one word.
_CHARACTERS_PER_STEP = 256


class TooLargeError(Exception):
    """The line has more in it than is worth reading."""


class Budget:
    """Shared by every reading of a line, and of the scripts inside it.

    A bound on length alone would have to be too small for a heredoc that writes a file, which is
    long and cheap, or too large for thousands of one-letter commands.
    """

    def __init__(self) -> None:
        self._steps = MAX_STEPS
        self._depth = 0

    def spend(self, steps: int = 1, characters: int = 0) -> None:
        self._steps -= steps + characters // _CHARACTERS_PER_STEP
        if self._steps < 0:
            raise TooLargeError

    def __enter__(self) -> None:
        """Go one level down. All recursion passes here, so Python's own limit is never near."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooLargeError

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
