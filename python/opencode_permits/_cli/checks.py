"""What `doctor` looks at."""

import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from .._client.connection import call
from .._client.limits import usable_memory
from .._config.document import Document, with_options
from .._config.options import ANY_PROVIDER, Options, TurnOptions
from .._config.paths import plugin_folder
from .._config.providers import configured, provider_named, unknown_keys
from .._config.validate import cautions
from .._errors import NotLoadedError, OutOfReachError, PermitsError
from .._home import home
from .._limits.loaded import Loaded
from .._limits.turns import turn_limit
from .._policy.requests import Rule
from .._sources.model_servers import discover
from .._version import VERSION
from .install import documents_here
from .opencode import OLDEST, Version, dotted, version_of
from .output import tell


class Finding(NamedTuple):
    status: Literal["ok", "note", "fault"]
    check: str
    detail: str
    fix: str | None = None


def findings() -> Iterator[Finding]:
    version = version_of()
    yield _opencode(version)
    try:
        documents = documents_here()
        listed = with_options(documents)
    except PermitsError as error:
        yield Finding("fault", "config", str(error), "edit the file as the message says")
    else:
        yield Finding("ok", "config", ", ".join(d.name for d in documents) or "no file yet")
        yield _entry(listed[-1][0] if listed else None, version)
        for _, options in listed[-1:]:
            warnings = cautions(options) + unknown_keys(options, documents)
            yield from (Finding("note", "options", warning) for warning in warnings)
            yield from _model_servers(options, documents)
    yield from _sidecar()


def suggested_options() -> dict[str, Any]:
    cores, memory = os.cpu_count() or 1, usable_memory()
    turns, _ = turn_limit(TurnOptions(), memory)
    # A build uses every core it finds, and a few GiB.
    builds = max(min(cores // 4, memory >> 33), 1)
    return {
        "tool": {"concurrency": min(max(2 * cores, 4), 16)},
        "subagent": {"concurrency": min(max(cores, 2), turns, 8)},
        "pools": {
            "builds": {"concurrency": builds, "commands": ["cargo *", "npm test*", "make *"]}
        },
        "turn": {"concurrency": turns},
    }


def _opencode(version: Version | None) -> Finding:
    if version is None:
        return Finding("fault", "opencode", "not found on PATH", "install it, or add it to PATH")
    oldest = OLDEST[2 if version >= (2,) else 1]
    if version < oldest:
        fix = f"upgrade to {dotted(oldest)} or later"
        return Finding("fault", "opencode", f"{dotted(version)} is too old", fix)
    return Finding("ok", "opencode", dotted(version))


def _entry(document: Document | None, version: Version | None) -> Finding:
    listing = document.listing() if document else None
    setup = "run `opencode-permits setup`, with --project for a project's config"
    if document is None or listing is None:
        return Finding("fault", "plugin", "not listed in any config that applies here", setup)
    folder = document.folder_of(listing.package)
    if not (folder / "index.ts").exists():
        return Finding("fault", "plugin", f"{document.name} lists {folder}, which is gone", setup)
    if listing.keys[0] == "plugins" and version and version < (2,):
        fix = 'list it as "plugin": [[PATH, OPTIONS]]'
        return Finding("fault", "plugin", 'opencode v1 does not read "plugins"', fix)
    if folder.resolve() != plugin_folder().resolve():
        return Finding("note", "plugin", f"{document.name} lists another install, {folder}", setup)
    if not listing.options:
        return Finding("note", "plugin", "listed with no limits", f"set some in {document.name}")
    return Finding("ok", "plugin", f"listed in {document.name}")


def _model_servers(options: Options, documents: list[Document]) -> Iterator[Finding]:
    for key, entry in options.models.items():
        if not Rule(key, entry).asks_server:
            continue
        if key != ANY_PROVIDER:
            yield _model_server(key, documents)
            continue
        for name, provider in configured(documents).items():
            if name not in options.models:
                try:
                    detail = _loaded(discover(provider.url, None, local_only=True))
                except PermitsError as error:
                    detail = f"its limit is learnt from refusals ({error})"
                yield Finding("ok", f"provider {name}", detail)


def _model_server(key: str, documents: list[Document]) -> Finding:
    name, _, model = key.partition("/")
    provider, check = provider_named(name, documents), f"models.{key}"
    if provider.url is None:
        return Finding("note", check, "no config gives its URL, so it was not asked")
    try:
        loaded = discover(provider.url, provider.served_ids.get(model, model) or None)
    except NotLoadedError as error:
        return Finding("note", check, f"{error}, so one request is admitted at a time until it is")
    except PermitsError as error:
        fix = 'start the server, or give numbers or "adaptive" in place of "auto"'
        return Finding("fault", check, str(error), fix)
    return Finding("ok", check, _loaded(loaded))


def _loaded(loaded: Loaded) -> str:
    return f"{loaded.capacity.tokens} tokens and {loaded.capacity.slots} slots"


def _sidecar() -> Iterator[Finding]:
    try:
        stats = call("lease.stats", tell=tell)
    except OutOfReachError as error:
        yield Finding("fault", "sidecar", error.cause, error.fix)
        return
    except PermitsError as error:
        fix = "run `opencode-permits stop`, then `opencode-permits serve` to watch it start"
        yield Finding("fault", "sidecar", str(error), fix)
        return
    if stats["version"] == VERSION:
        yield Finding("ok", "sidecar", f"answers, with its state in {home()}")
    else:
        detail = f"it is version {stats['version']} and this command {VERSION}"
        yield Finding("fault", "sidecar", detail, "run `opencode-permits stop`")
    yield from (Finding("note", "recent warning", warning) for warning in stats["warnings"])
