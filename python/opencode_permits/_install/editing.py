"""Adds, changes and removes the plugin's entry. Comments and placeholders stay as written."""

from .._config import jsonc
from .._config.document import Document, Listing, ListName
from .._config.placeholders import anchored
from .._errors import PermitsError
from .._text import printable


def with_entry(document: Document, name: ListName, package: str, options: str | None) -> Document:
    """`options` is JSON text, such as that from `options_text`. With None, the entry is bare."""
    if jsonc.is_blank(document.filled.text):
        newline = jsonc.newline_of(document.text)
        start = newline if document.text.lstrip("\ufeff") else ""
        document = _reread(document, f"{document.text}{start}{{}}{newline}")
    if name not in document.data:
        document = _edited(document, jsonc.append(document.filled.text, (), f'"{name}": []'))
    entry = f"[{jsonc.dump(package)}, {options}]"
    if options is None:
        entry = jsonc.dump(package)
    elif name == "plugins":
        entry = f'{{"package": {jsonc.dump(package)}, "options": {options}}}'
    return _edited(document, jsonc.append(document.filled.text, (name,), entry))


def with_package(listing: Listing, package: str) -> Document:
    span = jsonc.find(listing.document.filled.text, listing.package_keys)
    return _edited(listing.document, [jsonc.Edit(*span, jsonc.dump(package))])


def without_entries(document: Document, *, keep_list: bool = False) -> tuple[Document, list[str]]:
    """Also gives each entry that was taken out, as it was written."""
    removed: list[str] = []
    while listings := document.listings():
        removed.insert(0, document.written(listings[-1].keys))
        name, _ = listings[-1].keys
        document = _edited(document, jsonc.remove(document.filled.text, listings[-1].keys))
        if not document.entries(name) and not (keep_list and name == "plugin"):
            document = _edited(document, jsonc.remove(document.filled.text, (name,)))
    return document, removed


def package_text(listing: Listing) -> str:
    """The package as it can be listed in another config, with no placeholder filled in."""
    document = listing.document
    if not document.written(listing.package_keys).startswith('"'):
        raise PermitsError(
            f"{document.name}: the plugin's entry comes from {printable(listing.written)}, so it"
            " cannot be copied; write the package there in quotes"
        )
    return anchored(listing.written, document.folder)


def options_text(listing: Listing) -> str | None:
    """The options as they can be written into another config, with no placeholder filled in."""
    document = listing.document
    if listing.options_keys is None:
        return None
    span = jsonc.find(document.filled.text, listing.options_keys)
    # If a placeholder stands for all the options, this is that placeholder.
    written = document.text[_offset(document, span.start) : _offset(document, span.end)]
    if written == document.filled.text[span.start : span.end]:
        return jsonc.dump(listing.options)
    return anchored(written, document.folder)


def _edited(document: Document, edits: list[jsonc.Edit]) -> Document:
    text = document.text
    for start, end, new in reversed(edits):
        text = text[: _offset(document, start)] + new + text[_offset(document, end) :]
    return _reread(document, text)


def _offset(document: Document, at: int) -> int:
    if hole := document.filled.hole_around(at):
        raise PermitsError(
            f"{document.name}: the list of plugins comes from {printable(hole.placeholder)}, so"
            " change it there"
        )
    return document.filled.as_written(at)


def _reread(document: Document, text: str) -> Document:
    return Document.parse(text, document.name, document.folder, to_edit=True)
