"""The limits that a person set with `limit`. They are stored, so that they outlast the sidecar."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from .._errors import PermitsError
from .._home import home, write_atomically
from .._model import Count, Model


class _Overrides(Model):
    format: Literal[1]
    limits: dict[str, Count]


def overrides_file() -> Path:
    return home() / "overrides.json"


def load_overrides() -> dict[str, int]:
    path = overrides_file()
    if not path.exists():
        return {}
    try:
        return _Overrides.model_validate_json(path.read_bytes()).limits
    except ValidationError as error:
        fault = error.errors()[0]["msg"]
        raise PermitsError(f"cannot read {path} ({fault}); mend or delete it") from None


def save_overrides(limits: Mapping[str, int]) -> None:
    text = json.dumps({"format": 1, "limits": limits}, indent=2)
    write_atomically(overrides_file(), text.encode())
