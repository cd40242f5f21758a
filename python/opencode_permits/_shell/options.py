"""Tells a program's options, and their values, from its operands."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# After a flag that is not listed, this is taken for its value, as in `-n 4` or `-j $(nproc)`.
_AMOUNT = re.compile(r"\d++(?:\.\d++)?+[%smhdKMG]?|auto|\$\((?:nproc|sysctl) ?[^)]*+\)")
_USUAL_SWITCHES = "-q --quiet --silent -v --verbose -y --yes"


class Options:
    def __init__(self, valued: str = "", switches: str = "", windows: bool = False) -> None:
        """Flags that take a value, and flags that take none. Any other may do either."""
        self.valued = frozenset(valued.split())
        self.switches = frozenset(f"{switches} {_USUAL_SWITCHES}".split()) - self.valued
        self.windows = windows
        """Flags are in any letter case, and may start with a slash."""


class Stop(NamedTuple):
    at: int
    """The first operand, or the word after `flag`."""
    sure: bool = True
    """False if the operand follows an unknown flag, and so may be its value."""
    flag: str = ""
    attached: str = ""
    """What followed `flag` in the same word."""


def skip_options(words: Sequence[str], at: int, options: Options, until: str = "") -> Stop:
    """Go from `at` to the next operand, or to one of the flags in `until`."""
    wanted, unknown = until.split(), ""
    while at < len(words):
        word = words[at]
        if options.windows:
            word = word.lower().replace("//", "/")  # Git Bash needs the slash doubled.
        if word == "--":
            return Stop(at + 1)
        if len(word) > 1 and word[0] in ("-/" if options.windows else "-+"):
            flag, attached = _flag(word, options, wanted)
            if flag in wanted:
                return Stop(at + 1, flag=flag, attached=attached)
            known = attached or flag in options.valued or flag in options.switches
            unknown = "" if known or flag[0] == "+" or flag[1:].isdigit() else flag
            at += flag in options.valued and not attached
        elif unknown and (_AMOUNT.fullmatch(word) or (unknown == "-j" and word[:1] == "$")):
            unknown = ""
        else:
            return Stop(at, sure=not unknown)
        at += 1
    return Stop(len(words))


def _flag(word: str, options: Options, wanted: list[str]) -> tuple[str, str]:
    """The flag that decides what follows, which is `-o` in `-euo`, and any value joined to it."""
    if word in options.valued or word in options.switches or word in wanted:
        return word, ""
    if word[1] != "-" and not options.windows:
        for at, letter in enumerate(word[1:9], 2):
            flag = f"-{letter}"
            if flag in wanted or flag in options.valued or (at == len(word) and at > 2):
                return flag, word[at:]
            if flag not in options.switches:
                break
    flag, equals, value = word.partition("=")
    return flag, value or equals
