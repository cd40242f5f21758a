"""What a person set with `limit` and `pause`. It is stored, so that it outlasts the sidecar.

What is only for a while has a file of its own, since an older release that shares the state folder
would refuse to start on an overrides.json with more in it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import Field, ValidationError

from .._errors import PermitsError
from .._home import home, write_atomically
from .._model import Answer, Count, Model

_OVERRIDES, _TEMPORARY = "overrides.json", "temporary.json"

_Time = Annotated[float, Field(gt=0, lt=10**11)]
"""In seconds since 1970."""
M = TypeVar("M", bound=Model)


class _Overrides(Model):
    format: Literal[1]
    limits: dict[str, Count]


class TimedLimit(Model):
    limit: Count
    until: _Time


class Temporary(Answer):
    format: Literal[1] = 1
    limits: dict[str, TimedLimit] = Field(default={})
    paused_at: _Time | None = None

    def at(self, now: float) -> Self:
        """Without the limits whose time is over."""
        limits = {pool: each for pool, each in self.limits.items() if each.until > now}
        return self.model_copy(update={"limits": limits})

    def over(self, lasting: dict[str, int]) -> dict[str, int]:
        """A limit for a while takes the place of one that lasts."""
        return lasting | {pool: each.limit for pool, each in self.limits.items()}

    def paused_ms(self, now: float) -> int | None:
        return None if self.paused_at is None else max(round((now - self.paused_at) * 1000), 0)

    def ends_in_ms(self, pool: str, now: float) -> int | None:
        timed = self.limits.get(pool)
        return None if timed is None else max(round((timed.until - now) * 1000), 0)


def load_overrides() -> dict[str, int]:
    stored = _load(home() / _OVERRIDES, _Overrides)
    return stored.limits if stored else {}


def load_temporary() -> Temporary:
    return _load(home() / _TEMPORARY, Temporary) or Temporary()


def limits_in_force(now: float) -> dict[str, int]:
    return load_temporary().at(now).over(load_overrides())


def save_overrides(limits: Mapping[str, int]) -> None:
    _save(home() / _OVERRIDES, _Overrides(format=1, limits=dict(limits)))


def save_temporary(temporary: Temporary) -> None:
    _save(home() / _TEMPORARY, temporary)


def _load(path: Path, model: type[M]) -> M | None:
    if not path.exists():
        return None
    try:
        return model.model_validate_json(path.read_bytes())
    except (ValidationError, OSError) as error:
        fault = error.strerror if isinstance(error, OSError) else error.errors()[0]["msg"]
        raise PermitsError(f"cannot read {path} ({fault}); mend or delete it") from None


def _save(path: Path, value: Model) -> None:
    try:
        write_atomically(path, value.model_dump_json(indent=2).encode())
    except OSError as error:
        cause = f"cannot write {path} ({error.strerror})"
        raise PermitsError(f"{cause}, so nothing was changed") from None
