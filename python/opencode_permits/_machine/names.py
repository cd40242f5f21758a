"""What a command's cost is learnt under."""

import hashlib
from typing import NamedTuple

UNNAMED = "(unnamed)"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


class Name(NamedTuple):
    kind: str
    repository: str
    variant: str = ""
    """Tells apart commands that share only a kind, as inline code does. It is never stored."""

    def __str__(self) -> str:
        return "\n".join(filter(None, self))

    def pool(self, *, is_public: bool) -> str:
        """For the names of its own pools, which are logged and stored."""
        kind = self.kind if is_public else f"#{digest(self.kind)}"
        return ":".join(filter(None, self._replace(kind=kind)))


class Identity(NamedTuple):
    """What a call's own text says of it."""

    kind: str = ""
    variant: str = ""
    files: tuple[str, ...] = ()
    """The words in `kind` that only look like programs or scripts. One may be a stray secret."""
    folders: tuple[str, ...] = ()
    """Where those could be, besides PATH."""

    def name_in(self, repository: str) -> Name:
        return Name(self.kind, repository, self.variant)
