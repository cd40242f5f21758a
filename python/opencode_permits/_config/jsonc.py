"""Reads and edits JSON with comments and trailing commas, keeping every other byte."""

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


class Span(NamedTuple):
    start: int
    end: int


class Edit(NamedTuple):
    """Puts `text` in place of a span. Those of one change are in order, and do not overlap."""

    start: int
    end: int
    text: str = ""


def is_blank(text: str) -> bool:
    return not _plain(text).strip()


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


def dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def find(text: str, keys: Keys) -> Span:
    return _find(_plain(text), keys)


def newline_of(text: str) -> str:
    return found[0] if (found := _LINE_END.search(text)) else "\n"


def append(text: str, keys: Keys, member: str) -> list[Edit]:
    """Add `member` to the end of the array or object at `keys`, in the style of the others."""
    plain, newline = _plain(text), newline_of(text)
    member = _LINE_END.sub(newline, member)
    start, end = _find(plain, keys)
    last = len(plain[: end - 1].rstrip())  # the end of the last member, or of the opening bracket
    tail = len(text[: end - 1].rstrip())  # the same, past any comments and trailing comma
    is_empty = last == start + 1
    has_comma = "," in _plain(text[last:tail])

    outer = re.findall(r"^[ \t]*", _LINE_END.split(text[:start])[-1])[0]
    step = next(iter(re.findall(r'[\r\n]([ \t]+)"', text)), "  ")
    if _LINE_END.search(text, start, end):
        added = f"{newline}{outer}{step}{member}"
    else:
        added = f"{newline}{outer}{step}{member}{newline}{outer}" if is_empty else f" {member}"
    comma = [] if is_empty or has_comma else [Edit(last, last, ",")]
    return [*comma, Edit(tail, tail, added + "," * has_comma)]


def remove(text: str, keys: Keys) -> list[Edit]:
    """Undo `append`: take out the member at `keys`, with one comma. Comments beside it stay."""
    plain = _plain(text)
    outer, (start, end) = _find(plain, keys[:-1]), _find(plain, keys)
    parts = _parts(plain, outer)
    if isinstance(keys[-1], str):
        start = parts[parts.index(Span(start, end)) - 1].start
    if not (text[outer.start + 1 : start] + text[end : outer.end - 1]).strip(" \t\r\n,"):
        return [Edit(outer.start + 1, outer.end - 1)]

    bare = _COMMENT.sub(_blank, _lines(text))  # with its trailing commas
    following = re.compile(r"\s*,").match(bare, end)
    comma = following.end() - 1 if following else bare.rfind(",", outer.start, start)
    edits = [Edit(comma, comma + 1)] if comma >= 0 else []
    # The space before it goes too, unless that would pull what follows into a `//` comment.
    before = len(text[:start].rstrip())
    ends_line = re.compile(r"[ \t]*,?[ \t]*[\r\n]").match(text, end)
    in_comment = any(
        match[0].startswith("//") and match.end() >= before
        for match in _COMMENT.finditer(_lines(text), outer.start, start)
    )
    return sorted([*edits, Edit(start if in_comment and not ends_line else before, end)])


def _number(text: str) -> float:
    """JavaScript has one kind of number, so opencode hands the plugin 3 for 3.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _plain(text: str) -> str:
    """Strict JSON in which everything has the offset and line that it has in `text`."""
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, _lines(text)))


def _lines(text: str) -> str:
    return re.sub(r"\r(?!\n)", "\n", re.sub("^\ufeff", " ", text))


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0]) if match["blank"] else match[0]


def _find(plain: str, keys: Keys) -> Span:
    span = Span(len(plain) - len(plain.lstrip()), len(plain.rstrip()))
    for key in keys:
        parts = _parts(plain, span)
        if isinstance(key, int):
            span = parts[key]
        else:
            names = (json.loads(plain[name.start : name.end]) for name in parts[::2])
            span = dict(zip(names, parts[1::2], strict=True))[key]
    return span


def _parts(plain: str, container: Span) -> list[Span]:
    """An array's items, or an object's names and values in turn."""
    parts, at = [], container.start + 1
    while (gap := _GAP.match(plain, at)) and gap.end() < container.end - 1:
        _, at = json.JSONDecoder().raw_decode(plain, gap.end())
        parts.append(Span(gap.end(), at))
    return parts
