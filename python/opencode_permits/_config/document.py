"""One opencode config, and this plugin's entries in it.

A waiting `run` reads configs too, so pydantic is imported only where options are checked.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._errors import PermitsError
from .._text import printable, some
from . import jsonc
from .packages import NAME, is_ours, place_of
from .paths import CONTENT_VARIABLE
from .placeholders import Filled, escaped, fill
from .shared import redacted

if TYPE_CHECKING:
    from .options import Options

ListName = Literal["plugin", "plugins"]  # Both hosts read "plugin"; only v2 reads "plugins".
LISTS: tuple[ListName, ...] = ("plugin", "plugins")

_SHAPES = {"plugin": "[PACKAGE, OPTIONS]", "plugins": '{"package": PACKAGE, "options": OPTIONS}'}
_SOURCE = "$source"


class Listing(NamedTuple):
    """An entry for this plugin. The keys lead to its parts in the document."""

    document: "Document"
    keys: tuple[ListName, int]
    package: str
    package_keys: jsonc.Keys
    options: object
    options_keys: jsonc.Keys | None

    @property
    def id(self) -> object:
        """The same each time that the file is read."""
        return self.document.name, self.keys

    @property
    def place(self) -> Path | None:
        return place_of(self.package, self.document.folder)

    @property
    def written(self) -> str:
        """The package with its placeholders unfilled. Print this, since one may hold a secret."""
        text = self.document.written(self.package_keys)
        with suppress(ValueError):
            return str(json.loads(text))
        return text.strip('"')

    @property
    def written_place(self) -> str:
        """`place`, for a message."""
        return str(self.place) if self.written == self.package else self.written

    def concealed(self, text: str) -> str:
        """Someone else's text, with the package's placeholders back in place of their values."""
        filled = self.document.filled
        start, end = jsonc.find(filled.text, self.package_keys)
        for hole in filled.holes:
            if start < hole.start < hole.end < end:
                text = text.replace(filled.text[hole.start : hole.end], hole.placeholder)
        return text.replace(self.package, self.written)

    def checked(self) -> "Options":
        from .validate import validate

        try:
            return validate(self.options)
        except PermitsError as error:
            faults = (f"{self.document.name}: {fault}" for fault in str(error).splitlines())
            raise PermitsError("\n".join(faults)) from None

    def handed_over(self) -> str:
        """A config of only this entry, with its placeholders filled in, for `read_ours`.

        The file's name goes inside it, because a released sidecar would refuse a new parameter.
        """
        text, keys = self.document.filled.text, self.options_keys
        options = text[slice(*jsonc.find(text, keys))] if keys else "{}"
        source = json.dumps(self.document.name)
        return f'{{"{_SOURCE}": {source}, "plugin": [["{NAME}", {options}]]}}'


@dataclass(frozen=True, eq=False)
class Document:
    name: str
    folder: Path
    text: str
    """As it is written."""
    filled: Filled
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path, *, to_edit: bool = False) -> "Document":
        try:
            return cls.parse(_bytes_of(path).decode(), str(path), path.parent, to_edit=to_edit)
        except UnicodeDecodeError as error:
            line = len(error.object[: error.start + 1].splitlines())
            raise PermitsError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from None

    @classmethod
    def parse(cls, text: str, name: str, folder: Path, *, to_edit: bool = False) -> "Document":
        """A config can be edited even where a variable that it needs is not set."""
        filled = fill(text, folder)
        try:
            return cls._of(text, name, folder, filled)
        except PermitsError:
            # v2 tries again with the values escaped, for a path with backslashes.
            spellings = [escaped, *([lambda value: escaped(value) or "null"] if to_edit else [])]
            for spell in spellings if filled.holes else ():
                with suppress(PermitsError):
                    return cls._of(text, name, folder, fill(text, folder, spell))
            raise

    @classmethod
    def _of(cls, text: str, name: str, folder: Path, filled: Filled) -> "Document":
        try:
            data = jsonc.parse(filled.text)
        except json.JSONDecodeError as error:
            raise PermitsError(f"{name}, {_explain(error, text, filled)}") from None
        if not isinstance(data, dict):
            raise PermitsError(f"{name}, line 1: a config must be one object, {{…}}")
        return cls(name, folder, text, filled, data)

    def written(self, keys: jsonc.Keys) -> str:
        """The text of a value in the file, or of the placeholder that it comes from."""
        start, end = jsonc.find(self.filled.text, keys)
        if hole := self.filled.hole_around(end):
            end = hole.end
        return self.text[self.filled.as_written(start) : self.filled.as_written(end)]

    def entries(self, name: ListName) -> list[object]:
        entries = self.data.get(name, [])
        if not isinstance(entries, list):
            raise PermitsError(f'{self.name}: "{name}" must be a list, […]')
        return entries

    def listings(self) -> list[Listing]:
        return [
            listing
            for name in LISTS
            for index, entry in enumerate(self.entries(name))
            if (listing := self._ours((name, index), entry))
        ]

    def _ours(self, keys: tuple[ListName, int], entry: object) -> Listing | None:
        match entry:
            case str(package) if is_ours(package, self.folder):
                return Listing(self, keys, package, keys, {}, None)
            case [str(package), *rest] if is_ours(package, self.folder):
                if keys[0] == "plugin" and len(rest) == 1:
                    return Listing(self, keys, package, (*keys, 0), rest[0], (*keys, 1))
            case {"package": str(package), **others} if is_ours(package, self.folder):
                if stray := [key for key in others if key != "options"]:
                    raise PermitsError(
                        f"{self.name}: the plugin's entry has {printable(json.dumps(stray[0]))};"
                        ' settings go under "options"'
                    )
                if keys[0] == "plugins":
                    options, at = others.get("options", {}), (*keys, "options") if others else None
                    return Listing(self, keys, package, (*keys, "package"), options, at)
            case _:
                return None
        raise PermitsError(
            f'{self.name}: opencode does not load the plugin\'s entry; in "{keys[0]}",'
            f" write it as {_SHAPES[keys[0]]}"
        )


def read_all(files: Iterable[Path], content: str | None, folder: Path) -> list[Document]:
    documents = [Document.read(file) for file in files]
    return [*documents, Document.parse(content, CONTENT_VARIABLE, folder)] if content else documents


def read_leniently(files: Iterable[Path], content: str | None, folder: Path) -> list[Document]:
    """As `read_all`, but a broken config is skipped if it cannot be listing the plugin."""
    documents = []
    sources: list[Path | str] = [*files, content] if content else [*files]
    for source in sources:
        try:
            if isinstance(source, Path):
                document = Document.read(source)
            else:
                document = Document.parse(source, CONTENT_VARIABLE, folder)
            document.listings()
            documents.append(document)
        except PermitsError:
            if may_list_us(source, folder):
                raise
    return documents


def read_ours(files: Iterable[Path], content: str | None, folder: Path) -> list[Document]:
    """What a client gave the sidecar: `Listing.handed_over`, or from release 0.1.0, its configs."""
    if content and content.startswith(f'{{"{_SOURCE}"'):
        # It is not filled in again: a value is text, even if it looks like a placeholder.
        document = Document._of(content, CONTENT_VARIABLE, folder, Filled(content))
        return [replace(document, name=str(document.data[_SOURCE]))]
    return read_leniently(files, content, folder)


def in_force(documents: list[Document]) -> "Options":
    """opencode does not merge a plugin's options: the last config that lists it decides."""
    from .options import Options

    listings = [listing for document in documents for listing in document.listings()]
    return listings[-1].checked() if listings else Options()


def _explain(error: json.JSONDecodeError, text: str, filled: Filled) -> str:
    """The place is in the file as written, and no variable's value or password is shown."""
    at = filled.as_written(error.pos)
    lines = re.split(r"\r\n?|\n", text[:at])
    rest = re.split(r"[\r\n]", text[at:], maxsplit=1)[0]
    has_password = redacted(lines[-1] + rest) != lines[-1] + rest
    near = "" if has_password else printable(rest.strip(), 20)
    message = f"line {len(lines)}, column {len(lines[-1]) + 1}: {error.msg}"
    message += near and f", at `{near}`"
    empty = [
        printable(hole.placeholder)
        for hole in filled.holes
        if hole.start == hole.end <= error.pos and not filled.text[hole.end : error.pos].strip()
    ]
    return message + (f"; {some(empty)} has no value here" if empty else "")


def may_list_us(source: Path | str, folder: Path) -> bool:
    if isinstance(source, Path):
        # Without its NULs, a file that was saved as UTF-16 still shows what it lists.
        text, folder = _bytes_of(source).replace(b"\0", b"").decode(errors="ignore"), source.parent
    else:
        text = source
    with suppress(PermitsError):
        return bool(Document.parse(text, "", folder, to_edit=True).listings())
    # It is broken, so any text between two quotes could have been meant as the plugin's path.
    pieces = set(re.split("[\"'“”]", text))
    return NAME in text or any(is_ours(piece, folder) for piece in pieces)


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise PermitsError(f"cannot read {path}: {error.strerror}") from None
