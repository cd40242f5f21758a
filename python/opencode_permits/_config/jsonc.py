"""Reads and edits JSON with comments and trailing commas, keeping every byte it does not add."""

import json
import re
from typing import Any, NamedTuple, NoReturn

Keys = tuple[str | int, ...]

# Strings are matched so that nothing inside one is taken for a comment or a comma. A string or a
# comment that is never closed matches too: trying again from each later quote would be quadratic.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(?P<blank>//[^\n]*|/\*.*?\*/)|/\*.*", re.DOTALL)
# A comma with no value before it, as in `[,]`, is left for `json` to refuse.
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{,:]\s*+,|(?P<blank>,)(?=\s*+[\]}}])", re.DOTALL)
_NOT_A_NUMBER = re.compile(rf"{_STRING}|(?P<word>NaN|-?Infinity)")
_LINE_END = re.compile(r"\r\n?|\n")
_GAP = re.compile(r"[\s,:]*")


class _Span(NamedTuple):
    start: int
    end: int


def parse(text: str) -> Any:
    """Raises json.JSONDecodeError, with the line. Text with no value at all is `{}`."""
    plain = _plain(text)
    if not plain.strip():
        return {}

    def refuse(word: str) -> NoReturn:
        """Python reads NaN and Infinity, and opencode does not."""
        at = next(match.start() for match in _NOT_A_NUMBER.finditer(plain) if match["word"])
        raise json.JSONDecodeError("Expecting value", plain, at)

    try:
        return json.loads(plain, parse_float=_number, parse_int=_number, parse_constant=refuse)
    except RecursionError:
        raise json.JSONDecodeError("Nested too deeply", plain, 0) from None


def replace(text: str, keys: Keys, value: object) -> str:
    span = _find(_plain(text), keys)
    return text[: span.start] + _dump(value) + text[span.end :]


def append(text: str, keys: Keys, value: object, name: str | None = None) -> str:
    """Add `value` to the end of the array at `keys`, or to the object there under `name`."""
    newline = found[0] if (found := _LINE_END.search(text)) else "\n"
    if not _plain(text).strip():
        text += (newline if text.lstrip("\ufeff") else "") + "{}" + newline
    plain = _plain(text)
    start, end = _find(plain, keys)
    last = len(plain[: end - 1].rstrip())  # the end of the last member, or of the opening bracket
    tail = len(text[: end - 1].rstrip())  # the same, past any comments and trailing comma
    has_comma = "," in _plain(text[last:tail])
    comma = "," if last > start + 1 and not has_comma else ""

    outer = re.findall(r"^[ \t]*", _LINE_END.split(text[:start])[-1])[0]
    step = next(iter(re.findall(r'[\r\n]([ \t]+)"', text)), "  ")
    member = (f"{_dump(name)}: " if name else "") + _dump(value)
    added = f"{newline}{outer}{step}{member}{newline}{outer}"
    return text[:last] + comma + text[last:tail] + added + text[end - 1 :]


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _number(text: str) -> float:
    """JavaScript has one kind of number, so opencode hands the plugin 3 for 3.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _plain(text: str) -> str:
    """Strict JSON in which everything has the offset and line that it has in `text`."""
    text = re.sub("^\ufeff", " ", text)
    text = re.sub(r"\r(?!\n)", "\n", text)
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0]) if match["blank"] else match[0]


def _find(plain: str, keys: Keys) -> _Span:
    span = _Span(len(plain) - len(plain.lstrip()), len(plain.rstrip()))
    for key in keys:
        parts = _parts(plain, span)
        if isinstance(key, int):
            span = parts[key]
        else:
            names = (json.loads(plain[name.start : name.end]) for name in parts[::2])
            span = dict(zip(names, parts[1::2], strict=True))[key]
    return span


def _parts(plain: str, container: _Span) -> list[_Span]:
    """An array's items, or an object's names and values in turn."""
    parts, at = [], container.start + 1
    while (gap := _GAP.match(plain, at)) and gap.end() < container.end - 1:
        _, at = json.JSONDecoder().raw_decode(plain, gap.end())
        parts.append(_Span(gap.end(), at))
    return parts
