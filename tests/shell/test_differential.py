"""Our reading of bash against that of mvdan/sh, a full parser. The lines are model-written.

Run as a script, with a number of lines to generate, it also scores other parsers.
"""

import json
import random
import re
import shlex
import subprocess
import sys
import sysconfig
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from opencode_permits._shell.budget import Budget
from opencode_permits._shell.dialect import split

SHFMT = Path(sysconfig.get_path("scripts"), "shfmt")
# To mvdan/sh these are syntax and not commands.
DECLARATIONS = {"export", "declare", "local", "readonly", "typeset", "let"}

ORDINARY = [
    "ls | sort | head\ncargo test 2>&1 | tail",
    "echo == build == && cargo test",
    "cd a && cargo test | grep a$|wc",
    "T=60; timeout $T cargo test",
    "cd /app && RUST_LOG=debug cargo test -p core -- --nocapture 2>&1 | tail -n 40",
    'export CI=true PAGER=cat PATH="$HOME/bin:$PATH"; npm test -- --run',
    "git add -A && git commit -m \"$(cat <<'EOF'\nFix it (don't ask)\n\nmake test\nEOF\n)\"",
    "cat > a.py <<'EOF'\nprint(`x`, $(y))\nEOF\npython a.py",
    "cat <<EOF | tee log && make\nbuilt $(date +%s) by `whoami`, \\$(not this)\nEOF\nls",
    "python - <<-PY >out\n\timport os\n\tPY\npytest -q",
    "diff <(sort a) <(cargo tree | sort) || echo differs",
    "for f in src/*.c; do gcc -c $f -o ${f%.c}.o || break; done",
    "for ((i = 0; i < 3; i++)); do pytest -x; done",
    'while IFS= read -r line; do echo "$line"; done < <(git ls-files)',
    "until curl -sf localhost:3000 >/dev/null; do sleep 1; done",
    "if [ -f Cargo.toml ]; then cargo build; elif [[ -f a && $x =~ ^(a|b)$ ]]; then make; fi",
    'case "$(uname)" in Linux|cargo) make -j$(nproc);; (*) echo no;; esac',
    "x=$(case $a in b) make;; esac); echo $x",
    "build() { cargo build --release; }; build",
    "function t { pytest; }\nt",
    "find . \\( -name '*.o' -o -name '*.a' \\) -exec rm {} \\; -print",
    "git ls-files -z | xargs -0 -I{} wc -l {} | sort -n",
    "(cd web && npm ci && npm run build) &> build.log &",
    "( (cd a; make) | tail); echo $((1 << 2)) $(( $(nproc) * 2 ))",
    "{ make; echo $?; } 2>&1 | tee log",
    "time (make -j8 >/dev/null)",
    "time make # and then; cargo test",
    "! grep -rn 'a|b' . && echo a#b",
    "files=(a.py $(ls b) 'c d'); ruff check \"${files[@]}\"",
    'echo "${A:-$(hostname)}" ${#B} $# $$ {a,b}.txt',
    "awk '{ print $1 }' f | sed -e 's/\\(a\\)/\\1/' | grep foo\\.bar",
    'node -e "console.log(require(\'./a\').b(\\"c\\"))"',
    "npm run dev >log 2>&1 & sleep 3; curl -s 'localhost/?a=1&b=2'; kill %1",
    "docker run --rm \\\n  -v $PWD:/w \\\n  image make",
    "make &&\n  make test ||\n  echo failed",
    'exec 3>&1; jq . <<< "$json" >| out; rm !(keep|this)',
    "echo `echo \\`make\\``",
    "printf $'a\\'b'; echo done; echo if then fi",
    "grep -c 'C:\\temp' a.txt; echo `make`",
    "cat <<A <<B\none\nA\ntwo $(make)\nB\nls",
]

PROGRAMS = ["cargo", "ls", "echo", "make", "./run.sh", "'npm'", 'py"test"', "\\grep", "g++"]
WORDS = """
    test -x --a=b == a$ a#b *.rs {a,b} {} $x ${x} ${x:-a} ${#x} $? $1 $((1+2)) done esac in fi { }
    ! a=b [a] \\; \\( \\" a\\|b ~/a 2 % @(a|b) '' '$(no)' 'a;b' "a|b" "it's" "a\\"b" "(" "#" é
""".split()  # noqa: SIM905
WORDS += ["'a b'", "a\\ b", '"a\n b"', "\\\n x"]
REDIRECTS = [">out", "2>&1", "> 'a b'", ">>log", "<in", "&>all", "<<<word", "2> /dev/null"]
# S is a script, C a simple command and W a word.
EXPANSIONS = ["$( S )", '"a $( S ) b"', "<( S )", "${x:-$( C )}", "`ls a`", "$(( $( C ) + 1 ))"]
COMPOUNDS = [
    "( S )",
    "{ S; }",
    "if S; then S; fi",
    "if C\nthen\nS\nelif C; then C; else S; fi",
    "for x in W W; do S; done",
    "for x do C; done",
    "while C; do S; done <in",
    "case W in a|b) S;; (c) C;& *) C\nesac",
    "f() { S; }",
    "function f {\nS\n}",
    "[[ -n $( C ) && a < b ]]",
    "(( x > 1 ))",
    "x=$( S )",
    "x=(a $( C ))",
    "{ C <<EOF\ncargo it's $(make a)\n EOF\nEOF\n}",
    "{ C <<'EOF' | C\n$(cargo) \"(\nEOF\n}",
    "{ C <<-X\n\tcargo `ls`\n\tX\nC; }",
    "{ C # it's; cargo\n}",
]
JOINS = ["; ", ";", " && ", "&&", " || ", " | ", "|", " |& ", " & ", "\n", " &&\n", "\n\n"]


def generated(count, seed=1):
    chance = random.Random(seed)

    def fill(template, depth):
        makers = {"S": script, "C": command, "W": word}
        return re.sub(r"\b[SCW]\b", lambda found: makers[found[0]](depth + 1), template)

    def word(depth):
        nested = depth < 2 and chance.random() < 0.1
        return fill(chance.choice(EXPANSIONS), depth) if nested else chance.choice(WORDS)

    def command(depth):
        parts = [chance.choice(PROGRAMS), *(word(depth) for _ in range(chance.randrange(4)))]
        if chance.random() < 0.15:
            parts.insert(0, chance.choice(["A=1", "A='b c'", "A=$x", "2>log"]))
        if chance.random() < 0.25:
            parts.append(chance.choice(REDIRECTS))
        return " ".join(parts)

    def statement(depth):
        nested = depth < 2 and chance.random() < 0.25
        return fill(chance.choice(COMPOUNDS), depth) if nested else command(depth)

    def script(depth):
        more = range(chance.randrange(2 if depth else 4))
        return statement(depth) + "".join(chance.choice(JOINS) + statement(depth) for _ in more)

    return [script(0) for _ in range(count)]


def by_mvdan(line):
    """The words of each simple command, with None for a word that has an expansion in it."""
    done = subprocess.run(
        [SHFMT, "-ln", "bash", "--to-json"], input=line.encode(), capture_output=True, check=True
    )
    commands = []

    def collect(node):
        if node.get("Type") == "CallExpr" and node.get("Args"):
            commands.append([literal(word["Parts"], r"\\(.)") for word in node["Args"]])
        return node

    json.loads(done.stdout, object_hook=collect)
    return commands


def literal(parts, escape):
    texts = []
    for part in parts:
        if part["Type"] == "Lit":
            texts.append(re.sub(escape, r"\1", part.get("Value", "")))
        elif part["Type"] == "SglQuoted" and not part.get("Dollar"):
            texts.append(part.get("Value", ""))
        elif part["Type"] == "DblQuoted":
            texts.append(literal(part.get("Parts", []), r'\\(["$`\\])'))
        else:
            return None
    return None if None in texts else "".join(texts)


def by_us(line):
    return without_syntax(split(line, Budget()).commands)


def without_syntax(commands):
    commands = [words[1:] if words[0] == "time" else words for words in commands if words]
    return [words for words in commands if words and words[0] not in DECLARATIONS]


def agree(found, expected):
    """Whether the commands are the same, in any order."""
    left = list(found)
    for words in sorted(expected, key=lambda words: words.count(None)):
        fits = (
            other
            for other in left
            if len(other) == len(words)
            and all(
                re.search(r"[$`(']", got) if want is None else got == want
                for want, got in zip(words, other, strict=True)
            )
        )
        if (fit := next(fits, None)) is None:
            return False
        left.remove(fit)
    return not left


@pytest.mark.parametrize("lines", [ORDINARY, generated(200)], ids=["ordinary", "generated"])
def test_we_find_the_commands_and_words_that_mvdan_sh_finds(lines):
    for line in lines:
        script = split(line, Budget())
        assert script.readable, line
        assert not script.windows, line
        assert agree(by_us(line), by_mvdan(line)), line


def test_the_comparison_notices_a_wrong_reading():
    expected = by_mvdan("ls $x; cargo test")
    assert agree([["cargo", "test"], ["ls", "$x"]], expected)
    assert not agree([["ls", "$x", "cargo", "test"]], expected)
    assert not agree([["ls", "$x"], ["cargo", "test"], ["test"]], expected)


def by_shlex(line):
    lexer = shlex.shlex(line.replace("\\\n", ""), posix=True, punctuation_chars="();<>|&\n`")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    syntax = r"if|then|elif|else|fi|while|until|do|done|esac|[{}!]|\w+=.*"
    commands, tokens = [[]], iter(lexer)
    for token in tokens:
        if re.fullmatch(r"&?[<>]+[&|]?", token):
            next(tokens, None)
        elif re.fullmatch(r"[();<>|&\n`]+", token):
            commands.append([])
        elif commands[-1] or not re.fullmatch(syntax, token):
            commands[-1].append(token)
    heads = {"for", "case", "function", "[["}
    return [words for words in commands if words and words[0] not in heads]


def by_tree_sitter(line, despite_errors=False):
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    nodes = [Parser(Language(tree_sitter_bash.language())).parse(line.encode()).root_node]
    if nodes[0].has_error and not despite_errors:
        return [line.split()]
    commands = []
    for node in nodes:
        nodes += node.children
        if node.type == "command":
            parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
            commands.append([re.sub(r"""['"\\]""", "", part.text.decode()) for part in parts])
    return commands


def score(lines):
    """Judge only by the programs found, which asks nothing of how a parser treats quotes."""

    def programs(commands):
        return Counter(words[0] for words in without_syntax(commands) if words[0] != "[")

    parsers = {
        "ours": by_us,
        "tree-sitter-bash": by_tree_sitter,
        "tree-sitter-bash, errors ignored": lambda line: by_tree_sitter(line, True),
        "shlex": by_shlex,
    }
    truth = [programs(by_mvdan(line)) for line in lines]
    for name, parser in parsers.items():
        right = missed = 0
        for line, expected in zip(lines, truth, strict=True):
            found = Counter()
            with suppress(Exception):  # A parser that gives up finds nothing.
                found = programs(parser(line))
            right += found == expected
            missed += bool(expected - found)
        print(f"{name}: {right} of {len(lines)} right, {missed} with a program missed")


if __name__ == "__main__":
    score(ORDINARY)
    score(generated(int(sys.argv[1]), seed=2))
