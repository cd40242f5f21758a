"""One opencode config, and this plugin's entry in it."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .._errors import PermitsError
from .._text import printable
from . import jsonc
from .options import Options
from .paths import CONTENT_VARIABLE
from .validate import validate

ListName = Literal["plugin", "plugins"]  # Both hosts read "plugin"; only v2 reads "plugins".

_OURS = re.compile(r"opencode-permits([\\/]+plugin(-js)?)?[\\/]*$")
_PLACEHOLDER = re.compile(r"\{(?:env|file):[^{}]*\}")


class Listing(NamedTuple):
    """An entry for this plugin. `keys` lead to the `package` string."""

    keys: jsonc.Keys
    package: str
    options: object


@dataclass(frozen=True)
class Document:
    name: str
    folder: Path
    text: str
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            return cls.parse(_bytes_of(path).decode(), str(path), path.parent)
        except UnicodeDecodeError as error:
            line = len(error.object[: error.start + 1].splitlines())
            raise PermitsError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from None

    @classmethod
    def parse(cls, text: str, name: str, folder: Path) -> "Document":
        try:
            data = jsonc.parse(text)
        except json.JSONDecodeError as error:
            near = printable(re.split(r"[\r\n]", text[error.pos :], maxsplit=1)[0].strip(), 20)
            where = f"{name}, line {error.lineno}, column {error.colno}"
            raise PermitsError(f"{where}: {error.msg}" + (near and f", at `{near}`")) from None
        if not isinstance(data, dict):
            raise PermitsError(f"{name}, line 1: a config must be one object, {{…}}")
        return cls(name, folder, text, data)

    def listing(self) -> Listing | None:
        found = None
        for name in ("plugin", "plugins"):
            entries = self.data.get(name, [])
            if not isinstance(entries, list):
                raise PermitsError(f'{self.name}: "{name}" must be a list, […]')
            for index, entry in enumerate(entries):
                found = self._ours((name, index), entry) or found
        return found

    def options(self) -> Options | None:
        """None if the plugin is not listed here."""
        listing = self.listing()
        try:
            return None if listing is None else validate(listing.options)
        except PermitsError as error:
            faults = (f"{self.name}: {fault}" for fault in str(error).splitlines())
            raise PermitsError("\n".join(faults)) from None

    def with_plugin(self, folder: Path, name: ListName, options: object) -> str:
        """The text with the plugin listed at `folder`. An entry that exists keeps its options."""
        if listing := self.listing():
            moved = listing.package != str(folder)
            return jsonc.replace(self.text, listing.keys, str(folder)) if moved else self.text
        path = str(folder)
        entry = [path, options] if name == "plugin" else {"package": path, "options": options}
        if name in self.data:
            return jsonc.append(self.text, (name,), entry)
        return jsonc.append(jsonc.append(self.text, (), [], name), (name,), entry)

    def folder_of(self, package: str) -> Path:
        return _folder_of(package, self.folder)

    def _ours(self, keys: jsonc.Keys, entry: object) -> Listing | None:
        match entry:
            case str(package) if _is_ours(package, self.folder):
                return Listing(keys, package, {})
            case [str(package), *rest] if _is_ours(package, self.folder):
                return Listing((*keys, 0), package, rest[0] if rest else {})
            case {"package": str(package), **others} if _is_ours(package, self.folder):
                if stray := [key for key in others if key != "options"]:
                    raise PermitsError(
                        f"{self.name}: the plugin's entry has {printable(json.dumps(stray[0]))};"
                        ' settings go under "options"'
                    )
                return Listing((*keys, "package"), package, others.get("options", {}))
        return None


def read_all(files: Iterable[Path], content: str | None, folder: Path) -> list[Document]:
    documents = [Document.read(file) for file in files]
    return [*documents, Document.parse(content, CONTENT_VARIABLE, folder)] if content else documents


def read_ours(files: Iterable[Path], content: str | None, folder: Path) -> list[Document]:
    """As `read_all`, but a config that does not list the plugin is skipped, even a broken one."""
    # Without its NULs, a file that was saved as UTF-16 still shows what it lists.
    texts = {file: _bytes_of(file).replace(b"\0", b"").decode(errors="ignore") for file in files}
    ours = [file for file, text in texts.items() if _may_list_us(text, file.parent)]
    return read_all(ours, content if content and _may_list_us(content, folder) else None, folder)


def with_options(documents: list[Document]) -> list[tuple[Document, Options]]:
    """Those that list the plugin. Unlike `in_force`, this also checks overridden options."""
    return [(each, options) for each in documents if (options := each.options()) is not None]


def in_force(documents: list[Document]) -> Options:
    """opencode does not merge a plugin's options: the last config that lists it decides."""
    return next(filter(None, (d.options() for d in reversed(documents))), Options())


def _may_list_us(text: str, folder: Path) -> bool:
    # opencode fills in {env:…} and {file:…} before it parses, so they need not be in quotes.
    for attempt in (text, _PLACEHOLDER.sub("null", text)):
        with suppress(PermitsError):
            return Document.parse(attempt, "", folder).listing() is not None
    # It is broken, so any text between two quotes could have been meant as the plugin's path.
    pieces = set(re.split("[\"'“”]", text))
    return "opencode-permits" in text or any(_is_ours(piece, folder) for piece in pieces)


def _is_ours(package: str, folder: Path) -> bool:
    """The name is enough, so that `setup` can mend the entry of an install that is gone."""
    if _OURS.search(package):
        return True
    try:
        manifest = json.loads((_folder_of(package, folder) / "package.json").read_bytes())
        return bool(manifest["name"] == "opencode-permits")
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _folder_of(package: str, folder: Path) -> Path:
    return folder / package.removeprefix("file://")


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise PermitsError(f"cannot read {path}: {error.strerror}") from None
