"""What `doctor` looks at."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .._build import own_build
from .._client.connection import call
from .._client.limits import config_query, usable_memory
from .._config.document import Document, Listing
from .._config.installed import Version, host_of, version_of
from .._config.options import ANY_PROVIDER, Options, TurnOptions
from .._config.overrides import limits_in_force, load_temporary
from .._config.packages import is_path
from .._config.paths import PACKAGE_VARIABLE, Host, global_folder, plugin_folder, tui_file_for
from .._config.reading import Reading, read_here
from .._config.shared import redacted_json
from .._config.validate import cautions
from .._errors import OutOfReachError, PermitsError
from .._home import home
from .._machine.turns import turn_limit
from .._models.claims import Rule
from .._models.local import wording as local_wording
from .._models.local.loaded import Loaded
from .._models.local.servers import discover
from .._text import ago, printable, some
from .._version import VERSION
from . import panel
from .check import ONLY_OFF
from .loading import Refused, Unanswered, load_in
from .providers import configured, provider_named, unknown_keys

# The oldest release of each line on which the end-to-end suite has passed.
_OLDEST: dict[Host | None, Version] = {"v1": (1, 17, 18), "v2": (2, 1, 2)}


class Finding(NamedTuple):
    status: Literal["ok", "note", "fault"]
    check: str
    detail: str
    fix: str | None = None


def findings(tell: Callable[[str], None]) -> Iterator[Finding]:
    """`tell` is told if the sidecar is slow to start."""
    version = version_of()
    host, reading = host_of(version), None
    yield _opencode(version, host)
    try:
        reading = read_here(host)
        reading.check_all()
    except PermitsError as error:
        yield Finding("fault", "config", str(error), "edit the file as the message says")
        reading = None
    else:
        names = dict.fromkeys(document.name for document in reading.documents)
        yield Finding("ok", "config", ", ".join(names) or "no file yet")
    # The opencode that is started next may write a warning over this one.
    last_warning = _last_warning(reading)
    loaded = _asked(host, reading) if host else None
    if reading:
        yield _entry(reading, loads=loaded is not None and loaded.status == "ok")
        yield from (Finding("note", "plugin", surprise) for surprise in reading.surprises())
    if loaded:
        yield loaded
    if reading and reading.in_force:
        if host == "v1":
            yield _panel(reading.in_force)
        options = reading.options()
        warnings = cautions(options) + unknown_keys(options, reading.documents)
        yield from (Finding("note", "options", warning) for warning in warnings)
        yield from _model_servers(options, reading.documents)
        yield from _shared_server(options)
    if last_warning:
        yield last_warning
    yield from _sidecar(tell)
    yield from _steered()


def is_auto_off() -> bool:
    """An entry that is missing or cannot be read is a finding, and no ground for advice."""
    with suppress(PermitsError):
        if entry := read_here().in_force:
            return not entry.checked().auto
    return False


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


def _opencode(version: Version | None, host: Host | None) -> Finding:
    if version is None:
        return Finding("fault", "opencode", "not found on PATH", "install it, or add it to PATH")
    oldest = _OLDEST[host]
    if version < oldest:
        fix = f"upgrade to {_dotted(oldest)} or later"
        return Finding("fault", "opencode", f"{_dotted(version)} is too old", fix)
    return Finding("ok", "opencode", _dotted(version))


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _entry(reading: Reading, loads: bool) -> Finding:
    """Judges the entry from the configs. If opencode `loads` the plugin, a fault is only a note."""
    setup = "run `opencode-permits setup`, with --project for a project's config"
    listing = reading.in_force
    if faults := reading.faults():
        return Finding("note" if loads else "fault", "plugin", "; ".join(faults), setup)
    if listing is None and loads:
        detail = "opencode has it from an entry that `check` and `run` do not recognise"
        return Finding("note", "plugin", detail, 'list it as "opencode-permits@PACKAGE"')
    if listing is None:
        return Finding("fault", "plugin", "not listed in any config that applies here", setup)
    name, place = listing.document.name, listing.place
    is_comparable = is_path(listing.package) and not os.environ.get(PACKAGE_VARIABLE)
    if is_comparable and place and place.resolve() != plugin_folder().resolve():
        detail = f"{name} lists another install, {listing.written_place}"
        return Finding("note", "plugin", detail, setup)
    if listing.options == ONLY_OFF:
        fix = f'take "auto": false out of {name}, or set limits there'
        return Finding("note", "plugin", "listed with no limits", fix)
    return Finding("ok", "plugin", f"listed in {name}")


def _panel(plugin: Listing) -> Finding:
    fix = f'put "plugin": [{json.dumps(plugin.written)}] there'
    # For any other config, this would list the plugin a second time, and for every project.
    if plugin.document.folder == global_folder():
        fix = f"run `opencode-permits setup`, or {fix}"
    if not (listings := panel.listings()):
        missing = tui_file_for(Path(plugin.document.name))
        detail = f"{missing} does not list the plugin, so the TUI has no panel and no /permits"
        return Finding("note", "panel", detail, fix)
    for listing in listings:
        if (listing.place or listing.package) == (plugin.place or plugin.package):
            return Finding("ok", "panel", f"listed in {listing.document.name}")
    detail = f"{listing.document.name} lists another install, {listing.written}"
    return Finding("note", "panel", detail, fix)


def _asked(host: Host, reading: Reading | None) -> Finding:
    """Whether the plugin loads in an opencode that is started here."""
    in_force = reading.in_force if reading else None
    logs = "start `opencode --print-logs` here to see the cause"
    try:
        load = load_in(host)
    except Unanswered as error:
        return Finding("note", "loaded", f"unknown, because {error}", logs)
    except Refused as error:
        words = _concealed(str(error), reading)
        return Finding("fault", "loaded", f"opencode does not start here: {words}", logs)
    if seen := load.witness:
        detail = f"opencode loads version {seen.version} from {_concealed(seen.folder, reading)}"
        if in_force is None or seen.options == in_force.options:
            return Finding("ok", "loaded", detail)
        detail += f", but with {redacted_json(seen.options)}"
        fix = "look for another entry with `opencode debug config`, and in the plugins folders"
        return Finding(
            "fault", "loaded", f"{detail}, not the options in {in_force.document.name}", fix
        )
    cause = f" ({_concealed('; '.join(load.complaints), reading)})" if load.complaints else ""
    detail = f"opencode does not load the plugin here, so nothing is limited{cause}"
    if in_force is None or (reading and reading.faults()):
        return Finding("fault", "loaded", detail, "mend the fault above")
    if is_path(in_force.package):
        return Finding("fault", "loaded", detail, logs)
    return Finding(
        "fault", "loaded", detail, f"see that {in_force.written} can be installed; {logs}"
    )


def _concealed(text: str, reading: Reading | None) -> str:
    """opencode quotes a package with its secrets filled in, and v1 names a folder after it."""
    for document in reading.documents if reading else ():
        for listing in document.listings():
            text = listing.concealed(text)
    return text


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
                    yield _loaded(f"provider {name}", discover(provider.url, None, local_only=True))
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
    except PermitsError as error:
        fix = 'start the server, or give numbers or "adaptive" in place of "auto"'
        return Finding("fault", check, str(error), fix)
    return _loaded(check, loaded)


def _loaded(check: str, loaded: Loaded) -> Finding:
    detail, fix = local_wording.description(loaded), local_wording.fix_for(loaded)
    return Finding("note" if fix or loaded.is_absent else "ok", check, detail, fix)


def _shared_server(options: Options) -> Iterator[Finding]:
    """The sidecar is asked, since it may have other packages and another network than we do."""
    if not options.shares:
        if options.shared.url:
            fix = 'give a pool, `subagent` or a model "scope": "shared"'
            yield Finding("note", "shared", "a server is given, but nothing is shared", fix)
        return
    try:
        reached = call("_shared.reach", config_query())
    except PermitsError as error:
        fix = "run `opencode-permits stop`, then `doctor` again"
        yield Finding("fault", "shared", f"the sidecar could not look: {error}", fix)
        return
    if reached["cause"]:
        yield Finding("fault", "shared", reached["cause"], reached["fix"])
    else:
        where = f"{printable(reached['server'] or '')}, namespace {options.shared.namespace}"
        yield Finding("ok", "shared", f"{where}: it answers, and runs scripts")
        yield _eviction()


def _eviction() -> Finding:
    fix = "set `maxmemory-policy noeviction` on the shared server"
    try:
        policy = call("_shared.eviction", config_query())["policy"]
    except PermitsError as error:
        return Finding("note", "eviction", f"could not check the server's policy: {error}", fix)
    if policy == "noeviction":
        return Finding("ok", "eviction", "the shared server never evicts keys")
    detail = f"the shared server's policy is {policy}, so when it is full it may forget permits"
    return Finding("fault", "eviction", detail, fix)


def _last_warning(reading: Reading | None) -> Finding | None:
    """The plugin's last warning, which nobody saw if there was no TUI."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        kept = json.loads((home() / "last-warning.json").read_bytes())
        age, message = datetime.now(UTC) - datetime.fromisoformat(kept["at"]), kept["message"]
        if isinstance(message, str) and abs(age) < timedelta(days=1):
            detail = f"{ago(age.total_seconds())}: {printable(_concealed(message, reading))}"
            return Finding("note", "last warning", detail)
    return None


def _steered() -> Iterator[Finding]:
    """What a person once set by hand may be what puzzles them now."""
    with suppress(PermitsError):  # The sidecar cannot start then, and says why.
        if paused_at := load_temporary().paused_at:
            detail = f"all new work was paused {ago(time.time() - paused_at)}"
            yield Finding("note", "pause", detail, "run `opencode-permits resume`")
        if pools := list(limits_in_force(time.time())):
            fix = "to go back to the options, run `opencode-permits limit POOL --reset`"
            yield Finding("note", "limits", f"set by hand for {some(pools)}", fix)


def _sidecar(tell: Callable[[str], None]) -> Iterator[Finding]:
    try:
        stats = call("lease.stats", tell=tell)
    except OutOfReachError as error:
        yield Finding("fault", "sidecar", error.cause, error.fix)
        return
    except PermitsError as error:
        fix = "run `opencode-permits stop`, then `opencode-permits serve` to watch it start"
        yield Finding("fault", "sidecar", str(error), fix)
        return
    build = own_build().digest
    if stats.get("build") == build:
        yield Finding("ok", "sidecar", f"answers, with its state in {home()}")
    else:
        theirs = f"version {stats['version']} (build {stats.get('build', 'unknown')})"
        detail = f"it is {theirs} and this command {VERSION} (build {build})"
        yield Finding("fault", "sidecar", detail, "run `opencode-permits stop`")
    yield from (Finding("note", "recent warning", warning) for warning in stats["warnings"])
