"""Names the kind of a shell line, under which its cost is learnt.

A kind is kept on disk and shown in reports. So a word gets into one only from the place of a
program, a subcommand or a script, and only if it looks like a name. A slip of the shell can
put a secret in such a place, so a word that we do not know is listed, to be looked for on disk.
"""

import posixpath
import re
from collections.abc import Sequence
from itertools import pairwise

from .._shell.line import SimpleCommand, read
from .._shell.options import Stop, skip_options
from .._shell.programs import PROGRAMS, Program, basename, subcommand_first, unaliased, usual_name
from .light import WRAPPERS, is_light
from .names import UNNAMED, Identity, digest

MAX_LENGTH = 120
TOO_LARGE = "(too large)"
UNREADABLE = "(unreadable)"
_TARGETS, _FOLDER = "…", "…/"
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

_FOLDER_FLAGS = "-C", "--prefix", "--dir", "--cwd", "--directory", "--manifest-path"
_PACKAGE_FLAGS = "-p", "--package", "-w", "--workspace", "-F", "--filter", "-pl"
_NOT_CODE = "--test", "-S"
# A folder holds many tests, where a file or a name holds few.
_IS_FOLDER = re.compile(r"[^:]*/(?:[^./:]*|\.\.\.)")
# Flags that change what a command costs, each under its usual spelling.
_WATCHES = re.compile(r"--watch(All|-all|=true)?|--looponfail|--continuous")
_WATCHES_BY_W = "tsc", "webpack", "rollup", "mocha", "vitest"
_EVERYTHING = frozenset({"--workspace", "--workspaces", "--all", "--recursive", "-ws"})
_WORKERS = re.compile(r"(-j|--(?:jobs|parallel|maxWorkers|max-workers|workers|numprocesses))=?(.*)")


def kind_of(line: str, folder: str = "/", workdir: str | None = None) -> Identity:
    """Its kind is empty if every command of the line is light. `folder` is the project's."""
    parsed = read(line)
    if parsed is None or not parsed.readable:
        return Identity(UNREADABLE if parsed else TOO_LARGE, digest(line))
    folder = folder.replace("\\", "/")
    folders, parts = [_inside(folder, workdir or ".")], []
    for command in parsed.commands:
        if command.words[1:] and command.words[0] in ("cd", "pushd"):
            folders.append(_inside(folders[-1], command.words[-1]))
        elif not is_light(command):
            parts.append(_part(command, line, folder, folders[-1]))
    whole = " + ".join(sorted({part.kind for part in parts}))
    if len(whole) > MAX_LENGTH:
        whole = whole[: MAX_LENGTH - len(_MORE)].rsplit(" + ", 1)[0] + _MORE
    code = "".join(part.variant for part in parts)
    files = tuple(file for part in parts for file in part.files)
    return Identity(whole, code and digest(code), files, tuple(dict.fromkeys([folder, *folders])))


def _part(command: SimpleCommand, line: str, project: str, here: str) -> Identity:
    """Its `variant` is the code that it runs, if it is given any."""
    name = usual_name(command.words[0])
    if not _NAME.fullmatch(name) or "://" in command.words[0]:
        return Identity(UNNAMED, line)
    if command.doubtful:
        return Identity(f"{name} {_TARGETS}", line)
    program = PROGRAMS.get(name, _UNKNOWN)
    written = [name, *command.words[1:]]
    words = subcommand_first(written)
    before = written[: len(written) - len(words) + 1]  # the options before the subcommand
    words = unaliased(words)
    names, at = _names(words, program, command.any_case)

    # What a package manager runs is a package or a script's name, and need not be a file.
    is_trusted = name in PROGRAMS or not WRAPPERS.issuperset(command.runners[-1:])
    files, code = [] if is_trusted else [command.words[0]], ""
    if program.first == "script":
        stop = skip_options(words, 1, program.options, program.modes)
        if stop.flag and stop.flag not in _NOT_CODE:
            code = stop.attached or "".join(words[stop.at : stop.at + 1]) or line
        elif not names:
            code = line  # It reads its code from a pipe or a heredoc.
        elif not stop.flag and names[0] not in _VERBS and names[0] not in program.groups.split():
            files.append(words[stop.at])

    scope = _targets(before, 1, program) or _targets(words, at, program)
    scope = _TARGETS if "xargs" in command.runners else scope
    moves = (b for a, b in pairwise(written) if a in _FOLDER_FLAGS and name != "git")
    place = _inside(here, next(moves, ".").removesuffix("Cargo.toml"))
    if not scope and place != project and place.startswith(f"{project.rstrip('/')}/"):
        scope = _FOLDER
    flags = (
        _flags(written, program.selectors.split())
        if program.first != "script" or "--test" in names
        else []
    )
    return Identity(
        " ".join(filter(None, [*unaliased([name, *names]), *flags, scope])), code, (*files,)
    )


def _flags(words: Sequence[str], selectors: list[str]) -> list[str]:
    found = set()
    for word, following in pairwise([*words, ""]):
        if _WATCHES.fullmatch(word) or (word == "-w" and words[0] in _WATCHES_BY_W):
            found.add("--watch")
        elif (word in _EVERYTHING or (word, words[0]) == ("-r", "pnpm")) and word not in selectors:
            found.add("--all")
        elif workers := _WORKERS.fullmatch(
            re.sub("^-n", "-j", word) if words[0] == "pytest" else word
        ):
            # Rounded up to a power of two. With no number, it takes as many as it can.
            count = re.fullmatch(r"\d{1,4}", workers[2] or following)
            found.add(f"-j{1 << max(int(count[0]) - 1, 0).bit_length()}" if count else "-j")
    return sorted(found)


def _inside(folder: str, path: str) -> str:
    path = path.replace("\\", "/")
    is_elsewhere = path[:1] in ("~", "$") or path[1:2] == ":"
    return posixpath.normpath(path if is_elsewhere else posixpath.join(folder, path))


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


def _targets(words: Sequence[str], at: int, program: Program) -> str:
    while at < len(words):
        stop = skip_options(words, at, program.options, program.selectors)
        if stop.flag:
            return (
                _FOLDER if stop.flag in _PACKAGE_FLAGS and program.first != "target" else _TARGETS
            )
        # After `--` come the options of what it runs, as in `cargo test -- --nocapture`.
        if stop.at < len(words) and words[stop.at].startswith("-") and words[stop.at] != "-":
            at = stop.at
        elif stop.at < len(words) and not _NO_TARGET.match(words[stop.at]):
            is_folder = program.first != "script" and _IS_FOLDER.fullmatch(words[stop.at])
            return _FOLDER if is_folder else _TARGETS
        else:
            at = stop.at + 1
    return ""
