"""Names the kind of a shell line, under which its cost is learnt.

A kind is kept on disk and shown in reports. So a word gets into one only from the place of a
program, a subcommand or a script, and only if it looks like a name.
"""

import re
from collections.abc import Sequence

from .._shell.line import SimpleCommand, read
from .._shell.options import Stop, skip_options
from .._shell.programs import PROGRAMS, Program, basename, subcommand_first, unaliased, usual_name
from .light import is_light

MAX_LENGTH = 120
TOO_LARGE = "(too large)"
UNREADABLE = "(unreadable)"
_UNNAMED = "(unnamed)"
_TARGETS = "…"
_MORE = " + more"

_NAME = re.compile(r"[A-Za-z0-9_][\w.:+-]{0,35}", re.ASCII)
_VERB_LIST = """
    all analyze assemble bench build bundle check ci clean compile coverage deploy dev dist doc docs
    e2e export fmt format generate init install lint migrate package preview publish release run
    serve server start sync test tests train typecheck update validate verify watch
"""
_VERBS = frozenset(_VERB_LIST.split())
# These operands mean everything, or are settings like `CC=clang`.
_NO_TARGET = re.compile(r"(?:\.|\./|\./\.\.\.|-|(?:\./)?(?:tests/?|test/|spec/|src/?))\Z|\w++=")
_UNKNOWN = Program("task")


def kind_of(line: str) -> str | None:
    """None if every command of the line is light."""
    parsed = read(line)
    if parsed is None:
        return TOO_LARGE
    if not parsed.readable:
        return UNREADABLE
    kinds = sorted({_kind(command) for command in parsed.commands if not is_light(command)})
    if len(whole := " + ".join(kinds)) <= MAX_LENGTH:
        return whole or None
    return whole[: MAX_LENGTH - len(_MORE)].rsplit(" + ", 1)[0] + _MORE


def _kind(command: SimpleCommand) -> str:
    name = usual_name(command.words[0])
    if not _NAME.fullmatch(name) or "://" in command.words[0]:
        return _UNNAMED
    if command.doubtful:
        return f"{name} {_TARGETS}"
    program = PROGRAMS.get(name, _UNKNOWN)
    written = [name, *command.words[1:]]
    words = subcommand_first(written)
    before = written[: len(written) - len(words) + 1]  # the options before the subcommand
    words = unaliased(words)
    names, at = _names(words, program, command.any_case)
    has_targets = (
        "xargs" in command.runners
        or _has_targets(before, 1, program)
        or _has_targets(words, at, program)
    )
    return " ".join(unaliased([name, *names]) + [_TARGETS] * has_targets)


def _names(words: Sequence[str], program: Program, any_case: bool) -> tuple[list[str], int]:
    """The subcommand or script, and where the other arguments start."""
    names: list[str] = []
    at = 1
    while len(names) < 2:
        stop = skip_options(words, at, program.options, program.modes)
        if stop.flag:
            # What follows is code or its input, and is the same kind whatever it is.
            return [*names, stop.flag], stop.at if stop.flag == "--test" else len(words)
        if (name := _name(words, stop, program, any_case)) is None:
            break
        names.append(name)
        # The rest of a task's name, as in `make test-unit`, counts as a target.
        at = stop.at + (program.first != "task" or name == words[stop.at].lower())
        if name not in program.groups.split():
            break
    return names, at


def _name(words: Sequence[str], stop: Stop, program: Program, any_case: bool) -> str | None:
    if stop.at == len(words) or program.first == "target" or "://" in words[stop.at]:
        return None
    word = words[stop.at]
    verb = word.lower() if any_case else word
    if program.first == "task" and program is not _UNKNOWN and "." not in word:
        verb = verb.partition("-")[0]
    if verb in _VERBS:
        return verb
    if not stop.sure or program.first == "task":
        return None
    name = basename(word) if program.first == "script" else word
    return name if _NAME.fullmatch(name) else None


def _has_targets(words: Sequence[str], at: int, program: Program) -> bool:
    while at < len(words):
        stop = skip_options(words, at, program.options, program.selectors)
        if stop.flag:
            return True
        # After `--` come the options of what it runs, as in `cargo test -- --nocapture`.
        if stop.at < len(words) and words[stop.at].startswith("-") and words[stop.at] != "-":
            at = stop.at
        elif stop.at < len(words) and not _NO_TARGET.match(words[stop.at]):
            return True
        else:
            at = stop.at + 1
    return False
