"""What `check` does: find the entry whose options hold, validate it, and gather warnings."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._config.document import Document, Listing
from .._config.hosts import bare_names, is_gone_folder, unloadable
from .._config.paths import Host
from .._config.reading import read_here
from .._config.validate import cautions
from .._errors import PermitsError
from .providers import unknown_keys

# The options with which the plugin does nothing.
ONLY_OFF = {"auto": False}

_NOT_LISTED = "the plugin is not listed in {}; run `opencode-permits setup`"


class Checked(NamedTuple):
    """The fields are keys of `check --json`."""

    file: str
    package: str
    options: dict[str, Any]
    warnings: list[str]


def check_options(file: Path | None, host: Host | None) -> Checked:
    """Checks the entry in `file`, or else the one that holds here. A fault is a PermitsError."""
    entry, documents, warnings = _in_file(file, host) if file else _here(host)
    options = entry.checked()
    warnings += cautions(options) + unknown_keys(options, documents)
    given = options.model_dump(by_alias=True, exclude_unset=True)
    return Checked(entry.document.name, entry.written, given, warnings)


def _here(host: Host | None) -> tuple[Listing, list[Document], list[str]]:
    """The entry to check, the configs that may define its providers, and warnings."""
    reading = read_here(host)
    # A folder that is gone is only a warning, since the config may be meant for another machine.
    if reading.in_force is None or (reading.faults() and not is_gone_folder(reading.in_force)):
        faults = [f"opencode {reading.host} will not load the plugin", *reading.faults()]
        nowhere = _NOT_LISTED.format("any config that applies here")
        raise PermitsError("\n".join(faults) if faults[1:] else nowhere)
    reading.check_all()
    warnings = [f"its options replace those in {each.document.name}" for each in reading.replaced()]
    warnings += [f"opencode will run without limits: {fault}" for fault in reading.faults()]
    return reading.in_force, reading.documents, [*warnings, *reading.surprises()]


def _in_file(file: Path, host: Host | None) -> tuple[Listing, list[Document], list[str]]:
    document = Document.read(Path(os.path.normpath(file.absolute())))
    if not (listings := document.listings()):
        raise PermitsError(_NOT_LISTED.format(file))
    warnings = bare_names([document])
    with suppress(PermitsError):  # FILE can be sound while another config is broken.
        reading = read_here(host)
        causes = [why for each, why in reading.ignored if each.id == listings[-1].id]
        if not causes and (fault := unloadable(listings[-1], reading.host)):
            causes = [fault]
        warnings += [f"these options do not hold here: {why}" for why in causes]
        return listings[-1], [document, *reading.documents], warnings
    return listings[-1], [document], warnings
