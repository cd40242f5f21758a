"""What a method is. A public method's docstring goes into the OpenRPC document."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from ..._errors import Code
from ..._model import Answer, Model
from ..connection import Connection

Handler = TypeVar("Handler", bound=Callable[[Connection, Any], Awaitable[Answer]])


class Nothing(Answer):
    pass


class Method(NamedTuple):
    handler: Callable[[Connection, Any], Awaitable[Answer]]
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
