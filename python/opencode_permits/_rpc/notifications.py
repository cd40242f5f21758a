"""What the sidecar tells its own shim and client without being asked. All of it is private."""

from .._model import Answer, Name


class Notice(Answer):
    message: str
    warning: bool
    session: str | None = None


class Note(Answer):
    """For the model. It replaces an earlier note of the same work."""

    session: str
    id: Name
    text: str


class Waiting(Answer):
    lines: dict[str, str]
    """A status line for each session that has something queued."""


class Revoked(Answer):
    id: Name
    message: str


NAMES: dict[type[Answer], str] = {
    Notice: "_host.notice",
    Note: "_host.note",
    Waiting: "_host.waiting",
    Revoked: "_lease.revoked",
}
