"""What a session remembers of its block, so that any sidecar can tell it what has changed."""

from .._model import Answer


class Snapshot(Answer):
    version: str
    map: str
    files: dict[str, str]
    """A hash of each file's section, by path."""
