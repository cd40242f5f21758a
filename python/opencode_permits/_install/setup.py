"""What `setup` does: choose the config, and write the plugin's entry there or take it out."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .._config.document import Document, Listing, ListName
from .._config.hosts import bare_names, global_list, hidden_by, unloadable
from .._config.packages import (
    NAME,
    has_our_name,
    is_ours,
    is_path,
    is_tarball,
    is_web_address,
    place_of,
)
from .._config.paths import (
    FOLDER_VARIABLE,
    PACKAGE_VARIABLE,
    Host,
    config_files,
    files_in,
    files_of,
    global_files,
    global_folder,
    path_in,
    plugin_folder,
    working_folder,
)
from .._config.reading import read_here
from .._errors import PermitsError
from .._home import write_atomically
from . import editing, panel

Say = Callable[[str], None]

_PACKAGE_NAME = re.compile(r"(@[^/:]+/)?[^/:]+")


def list_plugin(project: bool, host: Host | None, spec: str | None, say: Say) -> list[str]:
    """`say` is told what is done. Returns warnings."""
    documents = _documents(project, host)
    document = _target(documents, project, host)
    listing = _entry_in(document, host)
    # An entry replaces the options of all lower ones, so a bare one would drop the user's limits.
    template = listing or _entry_to_copy(documents, project, host)
    package = _package(spec, document, listing, template, host)

    if listing is None:
        v2 = host == "v2" or (host is None and "plugins" in document.data)
        name: ListName = "plugins" if v2 else "plugin"
        options = editing.options_text(template) if template else None
        edited = editing.with_entry(document, name, package, options)
    else:
        edited = document if package == listing.written else editing.with_package(listing, package)

    if edited is document:
        say(f"The plugin is already listed in {document.name}")
    else:
        _save(edited)
        say(f"Listed the plugin in {document.name}")
    if template is None:
        say("It finds the limits of this machine and of your models by itself.")
    elif listing is None:
        say(f"It starts as a copy of the options in {template.document.name}.")
    warnings = _list_panel(document, package, say) if host == "v1" else []
    if project and _is_of_this_machine(package) and _is_tracked(Path(document.name)):
        warnings.append(
            f"git tracks {document.name}, and {package} is a path of this machine. For an entry"
            " that a team can share, run `opencode-permits setup --project --package URL`"
        )
    return warnings + _why_it_may_not_count(document, host)


def unlist_plugin(project: bool, host: Host | None, say: Say) -> None:
    documents = _documents(project, host)
    listed = [document for document in documents if document.listings()]
    # Nothing is saved until every edit has been made, so a fault leaves all as it was. A list that
    # switches other plugins off stays, even if empty, so that no other plugin starts to load.
    edits = [
        editing.without_entries(each, keep_list=bool(hidden_by(each, documents))) for each in listed
    ]
    panel_edits = panel.without_entries(_files(project))
    for edited, removed in edits:
        _save(edited)
        say(f"Removed the plugin from {edited.name}")
        for entry in removed:
            # `say` would spell out a tab or a carriage return, and the text could not be pasted.
            say("The entry was " + re.sub(r"\r\n?", "\n", entry).expandtabs(4))
        for other in hidden_by(edited, documents) if not edited.entries("plugin") else ():
            say(f'On v1 its empty "plugin" list still switches off the plugins in {other.name}')
    for edited in panel_edits:
        _save(edited)
        say(f"Removed its panel from {edited.name}")
    if not listed:
        where = "this folder's config" if project else "the global config"
        say(f"The plugin is not listed in {where}")
    with suppress(PermitsError):
        if in_force := read_here(host, to_edit=True).in_force:
            say(f"It is still listed in {in_force.document.name}")


def _list_panel(config: Document, package: str, say: Say) -> list[str]:
    """Returns warnings. A fault here is no error, since the limits hold without the panel."""
    try:
        if edited := panel.with_entry(config, package):
            _save(edited)
            say(f"Listed its panel and /permits in {edited.name}")
    except PermitsError as error:
        return [f"the TUI will have no panel and no /permits: {error}"]
    return []


def _files(project: bool) -> list[Path]:
    if project:
        return files_in(working_folder(), working_folder() / ".opencode")
    others = files_in(*path_in(FOLDER_VARIABLE), Path.home() / ".opencode")
    return list(dict.fromkeys([*global_files(), *others]))


def _documents(project: bool, host: Host | None) -> list[Document]:
    """A damaged file is an error if opencode reads it. Otherwise it is left out."""
    documents = []
    for file in filter(Path.is_file, _files(project)):
        try:
            document = Document.read(file, to_edit=True)
            document.listings()
            documents.append(document)
        except PermitsError:
            if file in (files_of(host) if host else config_files()):
                raise
    return documents


def _target(documents: list[Document], project: bool, host: Host | None) -> Document:
    """The config to edit: one that the host reads, and that has the plugin already if any has."""
    moved = path_in(FOLDER_VARIABLE)
    if project:
        files = _files(project)
    elif moved and host != "v1":
        files = files_in(*moved)
    elif host != "v2" and (top := global_list(documents)):
        # On v1 a list in any other global file would be replaced by this one, or would replace it.
        files = [Path(top.name)]
    else:
        files = files_in(global_folder())
    if host == "v1" and not project:
        # v1 also reads these in every folder, and above the others.
        above = files_in(Path.home() / ".opencode", *moved)
        having = [Path(each.name) for each in documents if each.listings()]
        files += [file for file in above if file in having]
    candidates = [each for file in files for each in documents if Path(each.name) == file]
    if listed := [each for each in candidates if each.listings()]:
        return listed[-1]
    if existing := [file for file in files if file.exists()]:
        # It is read again so that a damaged one is an error, and is never written over.
        return Document.read(existing[0], to_edit=True)
    return Document.parse("", str(files[0]), files[0].parent)


def _entry_in(document: Document, host: Host | None) -> Listing | None:
    listings = document.listings()
    readable = [each for each in listings if host != "v1" or each.keys[0] == "plugin"]
    if listings and not readable:
        raise PermitsError(
            f'{document.name} lists the plugin under "plugins", which opencode v1 does not read.'
            ' Move it to "plugin": [[PATH, OPTIONS]], which v1 and v2 both read.'
        )
    return readable[-1] if readable else None


def _entry_to_copy(documents: list[Document], project: bool, host: Host | None) -> Listing | None:
    """For a project, the entry that holds here. Otherwise, one in any other global config."""
    if project:
        return read_here(host, to_edit=True).in_force
    return next((each.listings()[-1] for each in reversed(documents) if each.listings()), None)


def _package(
    spec: str | None,
    document: Document,
    listing: Listing | None,
    template: Listing | None,
    host: Host | None,
) -> str:
    if spec is not None:
        return _as_entry(spec.strip(), document.folder)
    if template and template.package == NAME:
        template = None  # npm has nothing by that name, so there is no package to keep.
    # The user chose that package. Also, v2 heeds a second entry only if it names the same one.
    if template and not is_path(template.package):
        package = listing.written if listing else editing.package_text(template)
        return f"{NAME}@{package}" if host == "v2" and is_web_address(template.package) else package
    if not os.environ.get(PACKAGE_VARIABLE):
        same = listing and listing.place == plugin_folder() and not unloadable(listing, host)
        return listing.written if listing and same else str(plugin_folder())
    if template and not unloadable(template, host):
        return listing.written if listing else _folder_to_copy(template)
    raise PermitsError(
        "this command runs from a cache that may be cleared, so it has no folder to list. Name the"
        " git URL or tarball that it came from: `opencode-permits setup --package SPEC`"
    )


def _folder_to_copy(template: Listing) -> str:
    """A relative path would name another folder in another config."""
    if template.written == template.package:
        return str(template.place)
    package = editing.package_text(template)
    return f"{template.document.folder}/{package}" if template.package.startswith(".") else package


def _as_entry(spec: str, folder: Path) -> str:
    """`spec` as opencode needs it in a config in `folder`, and so that we know it again.

    A URL or tarball gets the name before it. Without it, v1 installs it again at each start.
    """
    if not spec or spec.startswith("-") or not spec.isprintable():
        raise PermitsError(f"--package is {spec!r}: give a git URL or a tarball")
    if spec == NAME:
        raise PermitsError(f"{NAME} is not on npm: give --package a git URL or a tarball")
    here = working_folder()
    is_file_name = is_tarball(spec) and ((here / spec).is_file() or not re.search("[:@]", spec))
    place = here / spec if is_file_name else place_of(spec, here)
    if place is None:
        if has_our_name(spec):
            return spec
        if _PACKAGE_NAME.fullmatch(spec):
            # It is more likely a slip than a fork, and opencode would run whatever has that name.
            raise PermitsError(
                f"--package is {spec}, which is not {NAME}. If it is a copy under another name,"
                f" give {NAME}@npm:{spec}"
            )
        return f"{NAME}@{spec}"  # npm's way to name the package at a URL
    if not place.exists():
        raise PermitsError(f"--package names {place}, which does not exist")
    if spec.startswith(("git+", f"{NAME}@")):
        return spec if has_our_name(spec) else f"{NAME}@{spec}"
    if not is_ours(str(place), folder):
        raise PermitsError(f"--package names {place}, which is not the package {NAME}")
    if is_tarball(place.name):
        # With "file://" or with no prefix, opencode would try to import the archive.
        return f"{NAME}@file:{Path(os.path.normpath(place)).as_posix()}"
    return spec if spec.startswith(("./", "../")) and folder == here else str(place)


def _why_it_may_not_count(document: Document, host: Host | None) -> list[str]:
    """Anything that keeps the entry in `document` from counting in the working folder."""
    try:
        reading = read_here(host)
    except PermitsError as error:
        return [str(error)]
    if faults := reading.faults():
        return [f"opencode will not load the plugin here: {fault}" for fault in faults]
    if reading.in_force is None:
        return [f"opencode {reading.host} does not read {document.name} here"]
    if (name := reading.in_force.document.name) == document.name:
        return list(reading.surprises())
    causes = [why for each, why in reading.ignored if each.document.name == document.name]
    outranked = ": ".join([f"in this folder the options in {name} hold", *causes[:1]])
    return [outranked, *bare_names(reading.documents)]


def _is_of_this_machine(package: str) -> bool:
    return place_of(package, Path()) is not None and not package.startswith(("./", "../"))


def _is_tracked(file: Path) -> bool:
    command = ["git", "--literal-pathspecs", "ls-files", "--error-unmatch", "--", file.name]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command, cwd=file.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        )
        return done.returncode == 0
    return False


def _save(document: Document) -> None:
    target = Path(document.name).resolve()  # A config is often a link, and must stay one.
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # The rename below would replace a read-only file, so first see that it may be written.
        target.open("ab").close()
        write_atomically(target, document.text.encode(), target.stat().st_mode)
    except OSError as error:
        raise PermitsError(f"cannot write {document.name}: {error.strerror}") from None
