"""Which of the plugin's entries each host acts on, and why it passes over the others.

tests/e2e/test_layouts.py holds these rules against both real hosts.
"""

from pathlib import Path
from typing import NamedTuple

from .document import LISTS, Document, Listing
from .packages import NAME, is_path, is_tarball, is_web_address, was_installed_as_ours
from .paths import Host, global_files, is_on


class Choice(NamedTuple):
    in_force: Listing | None
    """The entry whose options hold. If no entry can be loaded, it is the one that would hold."""
    ignored: list[tuple[Listing, str]]
    """Entries that do not count although their rank says that they should, each with the cause."""


def choice_of(host: Host, documents: list[Document]) -> Choice:
    choose = _choice_of_v1 if host == "v1" else _choice_of_v2
    listings = [listing for document in documents for listing in document.listings()]
    lost = [(each, fault) for each in listings if (fault := unloadable(each, host))]
    in_force, ignored = choose(documents, [each for each in listings if not unloadable(each, host)])
    if in_force is None and lost:
        # The user's options are still the ones to check, and for `run` to obey.
        return choose(documents, listings)
    return Choice(in_force, ignored + lost)


def unloadable(listing: Listing, host: Host | None) -> str | None:
    """Why opencode will drop this entry, which it does without a word."""
    if host == "v2" and is_web_address(listing.package):
        return f'opencode v2 installs this URL only if it is listed as "{NAME}@{listing.written}"'
    place = listing.place
    if place is None:
        return None
    shown = listing.written_place
    if not place.exists() and not was_installed_as_ours(listing.package):
        return f"it lists {shown}, which is gone"
    if not is_path(listing.package):
        return None
    if is_tarball(place.name):
        return f'opencode does not install a tarball from a plain path; list "{NAME}@file:{shown}"'
    if place.is_file():
        fault = f"opencode v2 loads only a folder; list the one that holds {shown}"
        return fault if host == "v2" else None
    if host == "v2" and listing.package[0] == "." and not listing.package.startswith(("./", "../")):
        return f'opencode v2 needs "./" before {listing.written}'
    return None if (place / "package.json").exists() else f"it lists {shown}, which has no plugin"


def is_gone_folder(listing: Listing) -> bool:
    place = listing.place
    if place is None or not is_path(listing.package):
        return False
    return not place.exists() and not is_tarball(place.name)


def bare_names(documents: list[Document]) -> list[str]:
    """A warning for each config that asks npm for the plugin. A private registry could have it."""
    having = (each.name for each in documents if any(x.package == NAME for x in each.listings()))
    return [
        f'{name} lists the bare name "{NAME}", which is not on npm, so opencode cannot install the'
        f" plugin from that entry; run `{NAME} setup`, with --project for a project's config"
        for name in dict.fromkeys(having)
    ]


def global_list(documents: list[Document]) -> Document | None:
    """Of v1's global configs, the one whose list replaces those of the others."""
    having = {Path(each.name): each for each in documents[::-1] if "plugin" in each.data}
    return next((having[file] for file in reversed(global_files()) if file in having), None)


def hidden_by(document: Document, documents: list[Document]) -> list[Document]:
    """The global configs with other plugins, which the list in `document` switches off on v1."""
    files = global_files()
    if Path(document.name) not in files or "plugin" not in document.data:
        return []
    below = files[: files.index(Path(document.name))]
    return [each for each in documents if Path(each.name) in below and _has_others(each)]


def is_ours_alone(document: Document) -> bool:
    return bool(document.entries("plugin")) and not _has_others(document)


def _has_others(document: Document) -> bool:
    ours = [each for each in document.listings() if each.keys[0] == "plugin"]
    return len(document.entries("plugin")) > len(ours)


def _choice_of_v1(documents: list[Document], listings: list[Listing]) -> Choice:
    """v1 loads every install, and the shim lets the last one act."""
    # A global file can be read a second time, as a project's. Only its first reading is replaced.
    firsts = {Path(each.name): each for each in documents[::-1]}
    top = global_list(documents)
    in_force, ignored = None, []
    for listing in listings:
        document = listing.document
        is_global = any(document is firsts.get(file) for file in global_files())
        if listing.keys[0] == "plugins":
            why = 'opencode v1 does not read "plugins"; list it as "plugin": [[PACKAGE, OPTIONS]]'
        elif top and is_global and document is not top:
            why = f'on opencode v1 the "plugin" list of {top.name} replaces this one'
        elif is_on("OPENCODE_PURE"):
            why = "OPENCODE_PURE is set, so opencode v1 loads no plugin"
        else:
            in_force = listing
            continue
        ignored.append((listing, why))
    return Choice(in_force, ignored)


def _choice_of_v2(documents: list[Document], listings: list[Listing]) -> Choice:
    """v2 loads the first install. A later entry replaces its options only if it names it alike."""
    at = {(each.document, each.keys): each for each in listings}
    in_force: Listing | None = None
    switched_off = None
    ignored = []
    for document in documents:
        for name in LISTS:
            for index, entry in enumerate(document.entries(name)):
                if entry in (f"-{NAME}", "-*"):
                    switched_off = f'"{entry}" in {document.name} switches it off'
                elif entry == "*":
                    switched_off = None
                elif listing := at.get((document, (name, index))):
                    switched_off = None
                    if in_force and (why := _why_v2_keeps(in_force, listing)):
                        ignored.append((listing, why))
                    else:
                        in_force = listing
    if in_force and switched_off:
        return Choice(None, [*ignored, (in_force, switched_off)])
    return Choice(in_force, ignored)


def _why_v2_keeps(first: Listing, later: Listing) -> str | None:
    if later.package == NAME:
        return (
            f"opencode v2 takes this name for the plugin that {first.document.name} loaded, and"
            " keeps the options there; list the same package in both"
        )
    if _target(first) != _target(later):
        return (
            f"opencode v2 loads only the first install, {first.written} in {first.document.name},"
            " with the options there; list the same package in both, or remove one entry"
        )
    return None


def _target(listing: Listing) -> str:
    """v2 compares text, after making a URL or a relative path into an absolute path."""
    if listing.package.startswith("file://"):
        return f"{listing.place}{'/' if listing.package.endswith('/') else ''}"
    return str(listing.place) if listing.package.startswith(("./", "../")) else listing.package
