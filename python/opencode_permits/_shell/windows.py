"""Splits a PowerShell or cmd line into simple commands.

One reader serves both, since they agree on what matters here: a backslash is part of a path, and
`&`, `|` and brackets end a command. No pattern looks further ahead than it consumes, but for a
bounded distance.
"""

import re

from .budget import Budget

_PIECE = (
    r"""@'\r?\n.*?(?:\n'@|\Z)|@"\r?\n.*?(?:\n"@|\Z)|'[^']*+'?|"(?:[^"`]++|`.)*+"?"""
    r"""|\$\{[^}]*+\}?|\{\}|`[^\r\n]|\^[&|<>()^]|[^\s;&|(){}<>'"`$@^]++|[$@](?![({])|\^(?!\r?\n)"""
)
_PIECES = re.compile(_PIECE, re.S)
_TOKEN = re.compile(
    r"(?:[^\S\n]++|[`^]\r?\n|<#.*?(?:#>|\Z)|#[^\n]*+)*+(?:"
    r"(?P<merge>[\d*]?>&\d)|(?P<redirect>[\d*]?>>?|<)|(?P<open>[$@]?\(|@\{|\{(?!\}))"
    rf"|(?P<close>[)}}])|(?P<word>(?:{_PIECE})++)|(?P<operator>&&|\|\||.|\Z))",
    re.S,
)
_OPERAND = r"""(?:"[^"\n]{0,260}+"|[^\s"(){]){1,260}+"""
# What may stand before a command: a keyword, an assignment, or the head of cmd's `if` and `for`.
_PREFIX = re.compile(
    r"[ \t]*+(?:@(?=[a-z])|(?:rem\b(?!-)|::)[^\n]*+"
    rf"|if ++(?:/i )?+(?:not )?+(?:(?:exist|defined|errorlevel) ++)?+{_OPERAND}"
    rf"(?: (?:==|equ|neq|lss|leq|gtr|geq) {_OPERAND})?+"
    r"|for [/%][^(\n]{0,200}+\([^)\n]{0,1000}+\) *+do\b|function ++[\w-]++"
    r"|(?:if|elseif|else|try|catch|finally|foreach|for|while|do|until|switch|return|param)"
    r"(?![^\s({])|(?:\[[\w.]++\])?+\$[\w:.]++ *+[-+]?=|\w++ *+=[\w.]*+)",
    re.I,
)
# A statement that starts so is a value, such as `$?`, `"done"` or `-not $ok`, and runs nothing.
_VALUE = re.compile(r"""[-+$'"\[@!,]|\.[\w.]++\Z|\d[\d.]*+\Z""")
_PROGRAM_FILE = re.compile(r'\.(?:exe|cmd|bat)"', re.I)
_ARGUMENT = re.compile(r" (?!in )[a-z]", re.I)
_SUBEXPRESSION = re.compile(r"(?<!`)\$\(([^()]*+)\)")


class WindowsReader:
    def __init__(self, text: str, budget: Budget) -> None:
        budget.spend(characters=len(text))
        self.commands: list[list[str]] = []
        self.readable = True
        self._text = text
        self._budget = budget

    def read(self) -> None:
        words: list[str] = []
        outer: list[list[str]] = []  # the commands that go on after each open bracket
        at, previous = 0, ""
        while at < len(self._text):
            self._budget.spend()
            if not words and (prefix := _PREFIX.match(self._text, at)):
                at = prefix.end()
                continue
            found = _TOKEN.match(self._text, at)
            assert found is not None
            assert found.lastgroup is not None
            kind, at = found.lastgroup, found.end()
            raw = found[kind]
            if kind == "word":
                text = self._unquoted(raw)
                if previous != "redirect":
                    if not words and (previous == "&" or _names_a_program(raw, self._text, at)):
                        self.commands.append(words)
                    words.append(text)
            elif kind == "open":
                outer.append(words)
                words = []
            elif kind == "close":
                self.readable &= bool(outer)
                words = outer.pop() if outer else []
            elif kind == "operator" and raw:
                words = []
            self.readable &= previous != "redirect" or kind == "word"
            previous = raw if kind == "operator" else kind
        self.readable &= not outer and previous != "redirect"

    def _unquoted(self, raw: str) -> str:
        parts = []
        for found in _PIECES.finditer(raw):
            self._budget.spend()
            piece = found[0]
            if piece.startswith(('"', '@"')):
                for script in _SUBEXPRESSION.findall(piece):
                    inner = WindowsReader(script, self._budget)
                    inner.read()  # It has no parenthesis, so this goes no deeper.
                    self.commands += inner.commands
            if piece[0] in "'\"":
                self.readable &= len(piece) > 1 and piece[-1] == piece[0]
                piece = piece[1:].removesuffix(piece[0]).replace('`"', '"')
            elif piece[0] in "`^":
                piece = piece[-1]
            parts.append(piece)
        return "".join(parts)


def _names_a_program(raw: str, text: str, end: int) -> bool:
    if not _VALUE.match(raw):
        return True
    # cmd runs a quoted word. In PowerShell only an operator could follow one.
    return raw[0] in '"$' and bool(_PROGRAM_FILE.search(raw[-5:]) or _ARGUMENT.match(text, end))
