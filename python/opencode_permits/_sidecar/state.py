"""The little that one sidecar leaves for the next. Leases are not here: holders restate them."""

import json
from collections.abc import Mapping
from typing import Literal

import structlog
from pydantic import ValidationError

from .._errors import PermitsError
from .._home import home, write_atomically
from .._model import Count, Model

log = structlog.get_logger()


class _Overrides(Model):
    format: Literal[1]
    limits: dict[str, Count]


def load_overrides() -> dict[str, int]:
    path = home() / "overrides.json"
    if not path.exists():
        return {}
    try:
        return _Overrides.model_validate_json(path.read_bytes()).limits
    except ValidationError as error:
        fault = error.errors()[0]["msg"]
        raise PermitsError(f"cannot read {path} ({fault}); mend or delete it") from None


def save_overrides(limits: Mapping[str, int]) -> None:
    text = json.dumps({"format": 1, "limits": limits}, indent=2)
    write_atomically(home() / "overrides.json", text.encode())


class BusyMark:
    """A file that exists while the ledger has entries, so that even a kill leaves word of them."""

    def __init__(self) -> None:
        self._path = home() / "busy"
        self.is_set = self._path.exists()

    def set(self, busy: bool) -> None:
        if busy != self.is_set:
            self.is_set = busy
            self.write()

    def write(self) -> None:
        try:
            if self.is_set:
                self._path.touch()
            else:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            log.warning("cannot mark the ledger as busy", cause=error.strerror)
