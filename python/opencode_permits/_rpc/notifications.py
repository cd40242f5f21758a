"""What the sidecar tells its own shim and client without being asked. All of it is private."""

from collections.abc import Callable
from dataclasses import dataclass

from .._model import Answer, Name
from .._scheduler import Id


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


class Changed(Answer):
    """A panel would now show something else, though nothing may be waiting."""


class Revoked(Answer):
    id: Name
    message: str


NAMES: dict[type[Answer], str] = {
    Notice: "_host.notice",
    Note: "_host.note",
    Waiting: "_host.waiting",
    Changed: "_host.changed",
    Revoked: "_lease.revoked",
}


@dataclass
class Peer:
    """The other end of a connection."""

    send: Callable[[str, Answer], None]
    hang_up: Callable[[], None]
    record_warning: Callable[[str], None]

    def tell_revoked(self, id: Id) -> None:
        self._notify(Revoked(id=str(id), message="its permit was revoked"))

    def warn(self, message: str) -> None:
        self.record_warning(message)
        self._notify(Notice(message=message, warning=True))

    def note(self, session: str, id: str, text: str) -> None:
        self._notify(Note(session=session, id=id, text=text))

    def toast(self, session: str, line: str) -> None:
        self._notify(Notice(message=line, warning=False, session=session))

    def show_waiting(self, lines: dict[str, str]) -> None:
        self._notify(Waiting(lines=lines))

    def redraw(self) -> None:
        self._notify(Changed())

    def _notify(self, params: Answer) -> None:
        self.send(NAMES[type(params)], params)
