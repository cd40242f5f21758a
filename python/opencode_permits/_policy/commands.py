"""Matches globs against each simple command of a shell line."""

import re
import shlex
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_PARSER = Parser(Language(tree_sitter_bash.language()))
# Programs that only run the rest of their line.
_WRAPPERS = frozenset({"time", "env", "nice", "nohup", "timeout", "sudo", "exec"})
_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?")
_SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
_MAX_DEPTH = 4


def first_match(line: str, globs: Iterable[str]) -> str | None:
    for command in simple_commands(line):
        # As in opencode's permission rules, "cargo *" also matches a bare "cargo".
        if any(fnmatchcase(command, glob) or f"{command} *" == glob for glob in globs):
            return command
    return None


@lru_cache(maxsize=32)
def simple_commands(line: str, depth: int = 0) -> tuple[str, ...]:
    """Without quotes, assignments or redirections. A line that does not parse is one command."""
    root = _PARSER.parse(line.encode()).root_node
    if root.has_error:
        return (line.strip(),)
    found: list[str] = []
    stack = [root]
    while stack:
        node = stack.pop()
        stack.extend(reversed(node.children))
        if node.type == "command":
            parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
            found.extend(_spellings([_unquoted(part) for part in parts], depth))
    return tuple(found)


def _spellings(words: list[str], depth: int) -> Iterator[str]:
    """The command as written, by its program's bare name, and whatever it merely wraps."""
    if not words or depth > _MAX_DEPTH:
        return
    yield " ".join(words)
    program, arguments = re.sub(r"^.*[/\\]|\.(exe|cmd)$", "", words[0]), words[1:]
    if program != words[0]:
        yield " ".join([program, *arguments])
    for before, (at, word) in zip(words, enumerate(arguments), strict=False):
        if program in _SHELLS and re.fullmatch(r"-[a-z]*c", before):
            yield from simple_commands(word, depth + 1)
            return
        if program in _WRAPPERS and not _WRAPPER_ARGUMENT.fullmatch(word):
            yield from _spellings(arguments[at:], depth + 1)
            if not before.startswith("-"):  # else the word may be that flag's value
                return


def _unquoted(node: Node) -> str:
    text = (node.text or b"").decode()
    try:
        words = shlex.split(text)
    except ValueError:
        return text
    return words[0] if len(words) == 1 else text
