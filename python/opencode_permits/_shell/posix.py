"""Splits a bash line into simple commands.

It builds no tree, and follows only as much grammar as tells a command from a word that merely
looks like one. Quotes are removed, and expansions stay as they were written. After a mistake it
reads on, because bash runs the lines that come before one.

Every repeat in these patterns is possessive, so none can backtrack.
"""

import re

from .budget import Budget

_TOKEN = re.compile(
    r"(?:[ \t\r]++|\\\r?\n)*+(?:#[^\n]*+)?+(?:"
    r"(?P<redirect>(?:\d++|\{\w++\})?+(?:<<[<-]?|<[&>]|>[>&|]|[<>](?!\())|&>>?)"
    r"|(?P<operator>;;&?|;&|&&|\|[|&]?|[;&()\n]|\Z)"
    r"|(?P<plain>[^ \t\r\n;&|()<>'\"`$\\]++)(?=[ \t\r\n;&|)]|\Z)"
    r"|(?P<word>))"
)
# Each of these skips the text that means nothing in its place.
_UNQUOTED = re.compile(r"[^ \t\r\n;&|()<>'\"`$\\]*+")
_IN_QUOTES = re.compile(r'[^"`$\\]*+')
_IN_HEREDOC = re.compile(r"(?:[^`$\\]++|\\.|\$(?!\())*+", re.S)
_IN_BRACKETS = re.compile(r"[^(){}'\"`$\\]*+")
_UNTIL = {mark: re.compile(rf"(?:[^{mark}\\]++|\\.)*+", re.S) for mark in "`'"}

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+(?:\[[^\]]*+\])?+\+?=")
_OPENERS = {"if": "fi", "do": "done", "{": "}", "case": "esac"}
_KEYWORDS = {*_OPENERS, *_OPENERS.values(), "then", "elif", "else", "while", "until", "!"}
_KEYWORDS |= {"for", "select", "function", "coproc", "[["}
_TIMED = (["time"], ["time", "-p"])


class PosixReader:
    def __init__(self, text: str, budget: Budget) -> None:
        budget.spend(characters=len(text))
        self.commands: list[list[str]] = []
        self.readable = True
        self.surely_posix = False
        """It has syntax that neither PowerShell nor cmd has."""
        self.escaped: list[str] = []
        """Words that have a backslash, as written. On Windows they would be paths."""
        self._text = text
        self._at = 0
        self._budget = budget
        self._heredocs: list[tuple[str, bool, bool]] = []

    def read(self, inside: bool = False) -> None:
        """To the end, or from `inside` a substitution to its closing parenthesis."""
        words: list[str] = []
        awaited: list[str] = []  # what will close each construct that is open
        begun = False  # whether there is anything for an operator to follow
        while True:
            kind, text, raw = self._token()
            if kind == "redirect":
                self._redirect(text)
                begun = True
                continue
            if words in _TIMED and (raw in _KEYWORDS or raw == "("):
                words.clear()
            if kind == "word":
                begun = True
                if words:
                    words.append(text)
                elif raw in _KEYWORDS:
                    self._keyword(raw, awaited)
                elif "=" in raw and _ASSIGNMENT.match(raw):
                    self.surely_posix = True
                else:
                    words = [text]
                    self.commands.append(words)
                continue
            if not text or (text == ")" and inside and ")" not in awaited):
                self.readable &= not awaited and inside == bool(text)
                return
            if text == "(":
                begun = self._parenthesis(words, awaited)
            elif text == ")":
                self._close(")", awaited)
                begun = True
            elif text in (";;", ";&", ";;&"):
                if awaited[-1:] == ["esac"]:
                    self._pattern(awaited)
                else:
                    self.readable = False
            else:
                self.readable &= begun or text == "\n"
                begun = False
            words = []

    def _keyword(self, word: str, awaited: list[str]) -> None:
        if word in _OPENERS:
            awaited.append(_OPENERS[word])
        elif word in _OPENERS.values():
            self._close(word, awaited)
        self.surely_posix |= word in ("then", "done", "case", "[[")
        if word == "case":
            self._token()
            self._skip_to("in")
            self._pattern(awaited)
        elif word == "[[":
            self._skip_to("]]")
        elif word == "function":
            self._token()
        elif word in ("for", "select"):
            if self._token()[2] == "(":
                self.readable &= self._arithmetic()
            elif self._skip_to(";", "\n", "do") == "do":
                awaited.append("done")

    def _close(self, closer: str, awaited: list[str]) -> None:
        if awaited[-1:] == [closer]:
            awaited.pop()
        else:
            self.readable = False

    def _pattern(self, awaited: list[str]) -> None:
        """Pass what comes before the commands of a case."""
        if self._skip_to(")", "esac") == "esac":
            awaited.pop()

    def _parenthesis(self, words: list[str], awaited: list[str]) -> bool:
        """Whether it was complete in itself, unlike the start of a subshell."""
        if not words and self._arithmetic():
            return True
        if len(words) <= 1 and self._text.startswith((")", " )"), self._at):
            self._token()
            words.clear()  # It was the name of a function.
            return True
        self.readable &= not words
        awaited.append(")")
        return False

    def _skip_to(self, *ends: str) -> str:
        while (raw := self._token()[2]) and raw not in ends:
            pass
        self.readable &= bool(raw)
        return raw

    def _redirect(self, operator: str) -> None:
        kind, target, raw = self._token()
        self.readable &= kind == "word"
        if operator.lstrip("0123456789") in ("<<", "<<-"):
            self._heredocs.append((target, operator.endswith("-"), target == raw))
            self.surely_posix = True

    def _token(self) -> tuple[str, str, str]:
        """Its kind, its text, and how that was written. The end is an empty operator."""
        self._budget.spend()
        found = _TOKEN.match(self._text, self._at)
        assert found is not None
        assert found.lastgroup is not None
        kind, self._at = found.lastgroup, found.end()
        text = found[kind]
        if kind == "word":
            text = self._word()
            raw = self._text[found.end() : self._at]
            if "\\" in raw:
                self.escaped.append(raw)
            return kind, text, raw
        if text == "\n" and self._heredocs:
            heredocs, self._heredocs = self._heredocs, []
            for heredoc in heredocs:
                self._heredoc(*heredoc)
        return "word" if kind == "plain" else kind, text, text

    def _word(self) -> str:
        start, parts = self._at, []
        while True:
            parts.append(self._run(_UNQUOTED))
            at = self._at
            pair = self._text[at : at + 2]
            mark = pair[:1]
            if mark == "'":
                parts.append(self._single_quoted())
            elif mark == '"' or pair == '$"':
                self._at += pair.index('"')
                parts.append(self._double_quoted())
            elif pair == "$'":
                self._at += 1
                parts.append(self._enclosed("'").replace("\\'", "'").replace("\\n", "\n"))
            elif mark == "\\":
                self._at += len(pair)
                parts.append("" if pair == "\\\n" else pair[-1])
            elif mark in ("$", "`") or pair in ("<(", ">("):
                parts.append(self._expansion())
            elif mark == "(" and self._text[at - 1] in "?*+@!":
                self._at += 1
                self._brackets("(", ")")
                parts.append(self._text[at : self._at])
            elif mark == "(" and _ASSIGNMENT.fullmatch(self._text, start, at):
                self._at += 1
                with self._budget:
                    self._skip_to(")")
                parts.append(self._text[at : self._at])
            else:
                return "".join(parts)

    def _run(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        assert found is not None
        self._budget.spend(characters=found.end() - self._at)
        self._at = found.end()
        return found[0]

    def _pass(self, closer: str) -> None:
        if self._text.startswith(closer, self._at):
            self._at += 1
        else:
            self._at, self.readable = len(self._text), False

    def _single_quoted(self) -> str:
        start = self._at + 1
        end = self._text.find("'", start)
        self._at = end = len(self._text) if end < 0 else end
        self._pass("'")
        return self._text[start:end]

    def _enclosed(self, mark: str) -> str:
        self._at += 1
        text = self._run(_UNTIL[mark])
        self._pass(mark)
        return text

    def _double_quoted(self) -> str:
        self._at += 1
        parts = []
        while True:
            parts.append(self._run(_IN_QUOTES))
            pair = self._text[self._at : self._at + 2]
            if pair[:1] == "\\":
                self._at += len(pair)
                parts.append("" if pair == "\\\n" else pair[-1] if pair[-1] in '"$`\\' else pair)
            elif pair[:1] in ("$", "`"):
                parts.append(self._expansion())
            else:
                self._pass('"')
                return "".join(parts)

    def _expansion(self) -> str:
        """Collect the commands in it, and return it as written."""
        start = self._at
        pair = self._text[start : start + 2]
        with self._budget:
            if pair[0] == "`":
                script = self._enclosed("`")
                # PowerShell continues a line with a backtick, and two of those look like a pair.
                if script.startswith(("\n", "\r\n")) and script.endswith(" "):
                    self.readable = False
                inner = PosixReader(re.sub(r"\\([$`\\])", r"\1", script), self._budget)
                inner.read()
                self._adopt(inner)
                # It also writes a newline as `n and a tab as `t.
                self.surely_posix |= self.readable and not script.startswith(("n", "t", "r"))
            elif pair == "${":
                self._at += 2
                self._brackets("", "}")
            elif pair[1:] == "(":
                self._at += 2
                if pair != "$(" or not self._arithmetic():
                    # A heredoc that was announced outside does not begin at a newline in here.
                    outside, self._heredocs = self._heredocs, []
                    self.read(inside=True)
                    self._heredocs[:0] = outside
            else:
                self._at += 2 if pair == "$$" else 1
        return self._text[start : self._at]

    def _arithmetic(self) -> bool:
        """After one "(". Only the end of "((" tells a sum from two subshells, so it may go back."""
        if not self._text.startswith("(", self._at):
            return False
        start, count, readable = self._at, len(self.commands), self.readable
        self._at += 1
        self._brackets("(", ")")
        if self._text.startswith(")", self._at):
            self._at += 1
            return True
        self._budget.spend(characters=self._at - start)
        self._at, self.readable = start, readable
        del self.commands[count:]
        return False

    def _brackets(self, opener: str, closer: str) -> None:
        """Pass text in which only a substitution can be a command."""
        depth = 1
        while depth:
            self._run(_IN_BRACKETS)
            mark = self._text[self._at : self._at + 1]
            if not mark:
                self.readable = False
                return
            if mark == "'":
                self._single_quoted()
            elif mark == '"':
                self._double_quoted()
            elif mark in "$`":
                self._expansion()
            else:
                self._at = min(self._at + (2 if mark == "\\" else 1), len(self._text))
                depth += (mark == opener) - (mark == closer)

    def _heredoc(self, delimiter: str, indented: bool, expands: bool) -> None:
        text, start = self._text, self._at
        end = self._at = len(text)  # Bash lets the end of the line close it.
        at = start
        while (found := text.find(delimiter, at)) >= 0:
            self._budget.spend(characters=len(delimiter))
            first = text.rfind("\n", 0, found) + 1
            after = found + len(delimiter)
            indent, follows = text[first:found], text[after : after + 2]
            alone = follows[:1] in ("", "\n") or follows in ("\r\n", ')"', ")\n", ")")
            if alone and not (indent.strip("\t") if indented else indent):
                end, self._at = first, after + follows.startswith("\n")
                break
            at = text.find("\n", found) + 1 or len(text) + 1
        if expands:
            body = PosixReader(text[start:end], self._budget)
            body._substitutions()
            self._adopt(body)

    def _substitutions(self) -> None:
        self._run(_IN_HEREDOC)
        while self._at < len(self._text):
            self._expansion()
            self._run(_IN_HEREDOC)

    def _adopt(self, inner: "PosixReader") -> None:
        self.commands += inner.commands
        self.readable &= inner.readable
