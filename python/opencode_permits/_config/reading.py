"""The configs that apply in the working folder, as the installed opencode reads them.

A config that this opencode reads and that cannot be parsed is an error, whatever it seems to hold.
It may set a limit, and nobody can tell from broken text that it does not.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from .._errors import PermitsError
from .document import Document, Listing
from .hosts import bare_names, choice_of, global_list, hidden_by, is_ours_alone, unloadable
from .installed import installed_host
from .paths import CONTENT_VARIABLE, Host, config_files, files_of, managed_files, working_folder

if TYPE_CHECKING:
    from .options import Options

Ask = Callable[[], Host | None]


class Reading(NamedTuple):
    host: Host
    documents: list[Document]
    in_force: Listing | None
    """The entry whose options hold."""
    ignored: list[tuple[Listing, str]]
    is_in_doubt: bool = False
    """Whether the host is a guess, and the other one would choose another entry."""

    def options(self) -> "Options":
        """Where the plugin is not listed, nothing is limited."""
        from .options import Options

        return self.in_force.checked() if self.in_force else Options(auto=False)

    def check_all(self) -> None:
        """Options that are overridden here can hold in another folder, so they must be valid."""
        for document in self.documents:
            for listing in document.listings():
                listing.checked()

    def faults(self) -> list[str]:
        """Why the plugin will not load, although a config lists it."""
        if self.in_force:
            fault = unloadable(self.in_force, self.host)
            return [f"{self.in_force.document.name}: {fault}"] if fault else []
        return [f"{each.document.name}: {why}" for each, why in self.ignored + self._unread()]

    def surprises(self) -> Iterator[str]:
        """Warnings about entries and lists that do not count as the user would expect."""
        if not self.in_force:
            return
        for listing, why in self.ignored + self._unread():
            if listing.options != self.in_force.options:
                yield f"the options in {listing.document.name} do not hold: {why}"
        yield from bare_names(self.documents)
        top = global_list(self.documents) if self.host == "v1" else None
        if top and is_ours_alone(top):
            for other in hidden_by(top, self.documents):
                yield (
                    f'the "plugin" list in {top.name} switches off the plugins in {other.name};'
                    " move the entry there, and delete this list"
                )
        if self.is_in_doubt:
            yield (
                "opencode is not on PATH, so the configs were read as v1 reads them. v2 reads them"
                " differently here: give --host v2 to see how"
            )

    def replaced(self) -> list[Listing]:
        """The entries that give way to the one in force in the ordinary way, by rank."""
        listings = {each.id: each for document in self.documents for each in document.listings()}
        apart = {each.id for each in (self.in_force, *(each for each, _ in self.ignored)) if each}
        return [each for id, each in listings.items() if id not in apart]

    def _unread(self) -> list[tuple[Listing, str]]:
        """The entries in files that only the other host reads here."""
        read, found = {each.name for each in self.documents}, []
        why = f"opencode {self.host} does not read this file here"
        for file in config_files():
            with suppress(PermitsError):
                if str(file) not in read:
                    found += [(listing, why) for listing in Document.read(file).listings()]
        return found


def read_as(host: Host, *, to_edit: bool = False) -> Reading:
    documents = [Document.read(file, to_edit=to_edit) for file in files_of(host)]
    if content := os.environ.get(CONTENT_VARIABLE):
        documents.append(
            Document.parse(content, CONTENT_VARIABLE, working_folder(), to_edit=to_edit)
        )
    documents += [Document.read(file, to_edit=to_edit) for file in managed_files(host)]
    return Reading(host, documents, *choice_of(host, documents))


def read_here(host: Host | None = None, *, to_edit: bool = False) -> Reading:
    """With no opencode to ask, it is v1's reading, unless only v2 would load the plugin."""
    if host := host or installed_host():
        return read_as(host, to_edit=to_edit)
    v1, v2 = read_as("v1", to_edit=to_edit), read_as("v2", to_edit=to_edit)
    if v1.in_force is None:
        return v2 if v2.in_force else v1
    return v1._replace(
        is_in_doubt=v2.in_force is None or v2.in_force.options != v1.in_force.options
    )


def shares(listing: Listing | None) -> bool:
    """As `Options.shares`, but from options that are not checked, so without pydantic."""
    options = _members(listing.options if listing else None)
    pools, models = _members(options.get("pools")), _members(options.get("models"))
    limits = *pools.values(), *models.values(), options.get("subagent")
    return any(_members(limit).get("scope") == "shared" for limit in limits)


def shares_here(ask: Ask) -> bool:
    """`ask` says which opencode is installed."""
    return shares(_entry_by(shares, ask))


def entry_for_processes(ask: Ask) -> Listing | None:
    """The entry from which the sidecar works out a process's limit."""
    return _entry_by(_limits_for_processes, ask)


def _entry_by(what_matters: Callable[[Listing | None], object], ask: Ask) -> Listing | None:
    """Asking opencode for its version costs memory, so that is done only if the answer matters."""
    with suppress(PermitsError):  # The fault may be in a file that the installed host never reads.
        v1, v2 = read_as("v1").in_force, read_as("v2").in_force
        if what_matters(v1) == what_matters(v2):
            return v1 or v2
    return read_here(ask()).in_force


def _limits_for_processes(listing: Listing | None) -> object:
    options = listing.options if listing else {}
    if not isinstance(options, dict):
        return options
    return [shares(listing), *(options.get(key) for key in ("turn", "pools", "shared"))]


def _members(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}
