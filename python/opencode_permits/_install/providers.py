"""The providers that opencode knows here: those of its configs, and those that are built in.

providers.txt has the ids that opencode 1.19.5 and 2.2.5 come with. Later ones are in the catalogue
that opencode downloads.
"""

import json
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from .._config.document import Document
from .._config.options import ANY_PROVIDER, Options
from .._config.paths import cache_folder
from .._text import printable

_LM_STUDIO_URL = "http://127.0.0.1:1234/v1"


class Provider(NamedTuple):
    url: str | None
    served_ids: dict[str, str]
    """By the model's key, where the config gives the server another name."""


def configured(documents: list[Document]) -> dict[str, Provider]:
    """v1 and v2 have different names for the same settings."""
    found: dict[str, Provider] = {}
    for document in documents:
        entries = _object(document.data, "provider") | _object(document.data, "providers")
        for name in entries:
            before, entry = found.get(name, Provider(None, {})), _object(entries, name)
            url = (_object(entry, "options") | _object(entry, "settings")).get("baseURL")
            models = _object(entry, "models")
            ids = {
                key: id
                for key in models
                if isinstance(id := (model := _object(models, key)).get("modelID"), str)
                or isinstance(id := model.get("id"), str)
            }
            found[name] = Provider(
                url if isinstance(url, str) else before.url, before.served_ids | ids
            )
    return found


def provider_named(name: str, documents: list[Document]) -> Provider:
    provider = configured(documents).get(name, Provider(None, {}))
    return provider._replace(url=provider.url or (_LM_STUDIO_URL if name == "lmstudio" else None))


def unknown_keys(options: Options, documents: list[Document]) -> list[str]:
    """A warning for each key of `models` that would limit nothing."""
    keys = [key for key in options.models if key != ANY_PROVIDER]
    known = sorted({*configured(documents), *_built_in()}) if keys else []
    warnings = []
    for key in keys:
        if (name := key.partition("/")[0]) not in known:
            guess = get_close_matches(name.lower(), known, n=1)
            fix = f'did you mean "{guess[0]}"?' if guess else 'use "provider" or "provider/model"'
            warnings.append(
                f"models.{printable(key)} names no provider that is built in or that these configs"
                f" define; {fix}"
            )
    return warnings


def _built_in() -> list[str]:
    ids = Path(__file__).with_suffix(".txt").read_text().split()
    with suppress(OSError, ValueError, TypeError):
        ids += map(str, json.loads((cache_folder() / "models.json").read_bytes()))
    return ids


def _object(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}
