"""The plugin's entry in tui.json. v1 shows the panel and `/permits` only if that lists it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from .._config.document import Document, Listing
from .._config.paths import TUI_NAMES, tui_files
from .._errors import PermitsError
from . import editing

# v1 moves these from opencode.json to a new tui.json, but only while there is none.
_MOVED_BY_OPENCODE = frozenset({"theme", "keybinds", "tui"})


def with_entry(config: Document, package: str) -> Document | None:
    """The TUI's config beside `config`, edited to list `package`. None if it does so already."""
    plain, commented = files = [config.folder / name for name in TUI_NAMES]
    documents = [Document.read(file, to_edit=True) for file in files if file.exists()]
    if listings := [listing for document in documents for listing in document.listings()]:
        is_same = listings[-1].written == package
        return None if is_same else editing.with_package(listings[-1], package)
    new = commented if _MOVED_BY_OPENCODE & config.data.keys() else plain
    document = documents[0] if documents else Document.parse("", str(new), new.parent)
    return editing.with_entry(document, "plugin", package, None)


def without_entries(configs: Iterable[Path]) -> list[Document]:
    """The TUI's configs beside `configs` that list the plugin, edited so that they do not."""
    files = dict.fromkeys(config.with_name(name) for config in configs for name in TUI_NAMES)
    return [editing.without_entries(document)[0] for document in _having_entries(files)]


def listings() -> list[Listing]:
    """The entries that v1's TUI reads in the working folder."""
    return [each for document in _having_entries(tui_files()) for each in document.listings()]


def _having_entries(files: Iterable[Path]) -> Iterator[Document]:
    for file in files:
        with suppress(PermitsError):  # opencode, too, skips one that is missing or damaged.
            if (document := Document.read(file, to_edit=True)).listings():
                yield document
