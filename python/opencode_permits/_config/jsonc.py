"""Reads and edits JSON with comments and trailing commas, keeping every byte it does not add."""

import json
import re
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from json5.tokenizer import tokenize
from json5.utils import JSON5DecodeError

Keys = tuple[str | int, ...]

_GAP = re.compile(r"[\s,:]*")


class _Span(NamedTuple):
    start: int
    end: int


def parse(text: str) -> Any:
    """Raises json.JSONDecodeError, with the line. Text with no value at all is `{}`."""
    plain = _plain(text)
    return json.loads(plain, parse_float=_number) if plain.strip() else {}


def replace(text: str, keys: Keys, value: object) -> str:
    span = _find(_plain(text), keys)
    return text[: span.start] + _dump(value) + text[span.end :]


def append(text: str, keys: Keys, value: object, name: str | None = None) -> str:
    """Add `value` to the end of the array at `keys`, or to the object there under `name`."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if not _plain(text).strip():
        text += (newline if text.lstrip("\ufeff") else "") + "{}" + newline
    plain = _plain(text)
    start, end = _find(plain, keys)
    last = len(plain[: end - 1].rstrip())  # the end of the last member, or of the opening bracket
    tail = len(text[: end - 1].rstrip())  # the same, past any comments and trailing comma
    has_comma = "," in _plain(text[last:tail])
    comma = "," if last > start + 1 and not has_comma else ""

    outer = re.findall(r"^[ \t]*", text[text.rfind("\n", 0, start) + 1 :])[0]
    step = next(iter(re.findall(r'(?m)^[ \t]+(?=")', text)), "  ")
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
    chars = list(text)
    latest: deque[Any] = deque(maxlen=3)
    # Where the tokenizer gives up, so does `json`, which also says on what line.
    with suppress(JSON5DecodeError):
        for token in tokenize(text):
            if token.type in ("LINE_COMMENT", "BLOCK_COMMENT"):
                chars[token.index : token.end] = re.sub(r"[^\n]", " ", token.value)
            elif token.type != "WHITESPACE":
                latest.append(token)
                match [each.value for each in latest]:
                    case [member, ",", "]" | "}"] if member not in "[{":
                        chars[latest[1].index] = " "
    return "".join(chars)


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
