"""One opencode config, and this plugin's entries in it.

A waiting `run` reads configs too, so pydantic is imported only where options are checked.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._errors import PermitsError
from .._text import printable, some
from . import jsonc
from .packages import is_ours, place_of
from .placeholders import Filled, escaped, fill
from .shared import redacted

if TYPE_CHECKING:
    from .options import Options

ListName = Literal["plugin", "plugins"]  # Both hosts read "plugin"; only v2 reads "plugins".
LISTS: tuple[ListName, ...] = ("plugin", "plugins")

_SHAPES = {"plugin": "[PACKAGE, OPTIONS]", "plugins": '{"package": PACKAGE, "options": OPTIONS}'}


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
        """Tells this entry from others, and is the same each time that the file is read."""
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
        """`place` for a message, or the package as written if it has a placeholder."""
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

        return validate(self.options, self.document.name)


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
            return cls.parse(path.read_bytes().decode(), str(path), path.parent, to_edit=to_edit)
        except OSError as error:
            raise PermitsError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = len(error.object[: error.start + 1].splitlines())
            raise PermitsError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from None

    @classmethod
    def parse(cls, text: str, name: str, folder: Path, *, to_edit: bool = False) -> "Document":
        """With `to_edit`, an unset variable outside quotes reads as null, and is no error."""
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


def _explain(error: json.JSONDecodeError, text: str, filled: Filled) -> str:
    """Gives the line and column in the file as written, and no variable's value or password."""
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
