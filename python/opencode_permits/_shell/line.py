"""The commands of a line, each with every way in which it could be written."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from .budget import MAX_LENGTH, Budget, TooLargeError
from .dialect import split
from .programs import bare_name, basename, subcommand_first, unaliased, usual_name, without_suffix
from .runners import executed_by, started_by

# These are assignments and conditions in a command's form. What they set may be a secret.
_NOT_COMMANDS = frozenset({"export", "declare", "typeset", "local", "readonly", "unset", "["})


class SimpleCommand(NamedTuple):
    """One program with its arguments. `a | b && c` has three."""

    spellings: tuple[str, ...]
    """As written, and then with less and less around it: `timeout 5 npm t`, `npm t`, `npm test`."""
    words: Sequence[str] = ()
    """What runs in the end. Empty if the work is done by other commands of the line."""
    runners: tuple[str, ...] = ()
    """The programs that start it, the outermost first."""
    any_case: bool = False
    """It is written for Windows, where letter case does not matter."""
    doubtful: bool = False
    """`words` are a runner's, because its options leave it open which word is the program."""


class Line(NamedTuple):
    commands: tuple[SimpleCommand, ...]
    readable: bool
    """If not, the commands are a best guess, and one more is the whole text."""


def read(line: str) -> Line | None:
    """None if it is too large."""
    return _read(line) if len(line) <= MAX_LENGTH else None


@lru_cache(maxsize=32)  # A line is asked about once for each pool, and again for its kind.
def _read(line: str) -> Line | None:
    walk = _Walk()
    try:
        commands = walk.script(line, windows=False)
    except TooLargeError:
        return None
    return Line(tuple(commands), walk.readable)


class _Walk:
    def __init__(self) -> None:
        self.readable = True
        self._budget = Budget()

    def script(self, text: str, windows: bool) -> list[SimpleCommand]:
        script = split(text, self._budget, windows)
        found = []
        for words in script.commands:
            if words[0] not in _NOT_COMMANDS:
                found += self._command(words, script.windows)
        if not script.readable:
            self.readable = False
            found.append(SimpleCommand((text.strip(),)))
        return found

    def _command(self, words: Sequence[str], windows: bool) -> list[SimpleCommand]:
        """The command itself, and then any others that it runs."""
        written = " ".join(words)
        self._budget.spend(4 + len(words) // 2, characters=4 * len(written))
        name = basename(words[0])
        any_case = windows or name != without_suffix(name).lower()
        own = SimpleCommand(_spellings(words, written), words, any_case=any_case)
        with self._budget:
            started = started_by(words)
            if started is None:
                others = executed_by(words)
                return [own, *(c for other in others for c in self._command(other, windows))]
            if started.script is not None:
                inner = self.script(started.script, started.windows)
                if len(inner) == 1:
                    return [_around(own, inner[0])]
                return [own._replace(words=()), *inner]
            rest = []
            for candidate in started.candidates:
                first, *more = self._command(candidate, windows)
                own = _around(own, first)
                rest += more
        # A guess is good enough to match, but may be an option's value, which no kind may hold.
        if not started.sure:
            own = own._replace(words=words, runners=(), doubtful=True)
        return [own, *rest]


def _around(runner: SimpleCommand, inner: SimpleCommand) -> SimpleCommand:
    names = (usual_name(runner.words[0]),) if runner.words else ()
    spellings, any_case = runner.spellings + inner.spellings, runner.any_case or inner.any_case
    return SimpleCommand(spellings, inner.words, names + inner.runners, any_case, inner.doubtful)


def _spellings(words: Sequence[str], written: str) -> tuple[str, ...]:
    path, name = words[0], bare_name(words[0])
    found = [written]
    if name != path:
        names = (without_suffix(path).replace("\\", "/"), basename(path), name)
        found += [each + written[len(path) :] for each in names if each]
    plain = subcommand_first([name or path, *words[1:]])
    found += [" ".join(plain), " ".join(unaliased(plain))]
    return tuple(dict.fromkeys(found))
