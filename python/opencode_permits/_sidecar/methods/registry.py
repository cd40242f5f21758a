"""What a method is, and what it can reach."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ..._errors import Code
from ..._model import Answer, Model
from ..._precache.bases import Bases
from ..desk import Desk
from ..host import Host
from ..model_requests import ModelRequests
from ..orphans import Command, adopt
from ..peer import Peer
from ..work import Work


@dataclass
class Context:
    """A connection's own state, and what all connections share."""

    peer: Peer
    desk: Desk
    models: ModelRequests
    bases: Bases
    stop: Callable[[str], None]
    attached: Host | None = None
    commands: dict[Work, Command] = field(default_factory=dict)

    @property
    def host(self) -> Host:
        self.attached = self.attached or Host(self.peer, self.models)
        return self.attached

    def close(self) -> None:
        for work, command in list(self.commands.items()):
            del self.peer.works[work.id]
            adopt(self.desk, work, command)
        self.peer.close()
        self.desk.dispatch()


Handler = TypeVar("Handler", bound=Callable[[Context, Any], Awaitable[Answer]])


class Method(NamedTuple):
    handler: Callable[[Context, Any], Awaitable[Answer]]
    params: type[Model]
    answer: type[Answer]
    errors: tuple[Code, ...]


METHODS: dict[str, Method] = {}


def method(name: str, *errors: Code) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _, params, answer = handler.__annotations__.values()
        METHODS[name] = Method(handler, params, answer, errors)
        return handler

    return register
