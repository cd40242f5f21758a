"""The programs that only start another, and how to find what they start."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from .options import Options, Stop, skip_options
from .programs import NPM, PNPM, POWERSHELL, PYTHON, SHELL, UV, basename, usual_name


class Runner(NamedTuple):
    options: Options = Options()
    operands: int = 0
    """How many of its own come first, like the duration of `timeout`."""
    runs: Literal["words", "script", "joined"] = "words"
    """What follows: a program and its arguments, one word of shell, or shell in several words."""
    after: str = ""
    """It runs something only after one of these flags."""
    unless: str = ""
    """With one of these flags it runs no command that we could name."""
    script: str = ""
    """The value of one of these flags is shell, and is run instead."""
    by_path: bool = True
    """False if a file of this name is more likely a project's own script."""


_SUDO = Options(
    "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir",
    "-A -b -E -H -i -k -n -P -S -s --preserve-env --login --non-interactive",
)
_XARGS = Options(
    "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs",
    "-0 -r -t -p -x -o -i --null --no-run-if-empty",
)
_CONDA = Options("-n --name -p --prefix --cwd", "--no-capture-output --live-stream")
_START = Options(
    "/d -workingdirectory", "/b /wait /min /low -wait -nonewwindow -filepath", windows=True
)

# A key is a program, as `programs.usual_name` names it, with its subcommand if it needs one.
RUNNERS = {
    "time": Runner(Options("-f -o --format --output", "-p -l -a")),
    "timeout": Runner(
        Options("-s -k --signal --kill-after", "-f -p --foreground --preserve-status"), operands=1
    ),
    "timeout /t": Runner(operands=2),  # cmd's, which only sleeps
    "env": Runner(
        Options("-u -C -P --unset --chdir", "-i -0 --ignore-environment"),
        script="-S --split-string",
    ),
    "nice": Runner(Options("-n --adjustment")),
    "ionice": Runner(Options("-c -n --class --classdata", "-t"), unless="-p"),
    "taskset": Runner(Options(switches="-c --cpu-list -a"), operands=1, unless="-p"),
    "stdbuf": Runner(Options("-i -o -e")),
    "setsid": Runner(Options(switches="-f -w -c")),
    "caffeinate": Runner(Options("-t -w", "-d -i -m -s -u")),
    "flock": Runner(Options("-w -E --timeout", "-n -s -x -o"), operands=1, script="-c --command"),
    "xvfb-run": Runner(Options("-n -s -e -f --server-args", "-a --auto-servernum")),
    "sudo": Runner(_SUDO, unless="-l -e"),
    "doas": Runner(Options("-u", "-n")),
    "exec": Runner(Options("-a", "-c -l"), by_path=False),
    "command": Runner(Options(switches="-p"), unless="-v -V", by_path=False),
    "xargs": Runner(_XARGS),
    "watch": Runner(Options("-n --interval", "-d -t -e -g"), runs="joined", by_path=False),
    "eval": Runner(runs="joined", by_path=False),
    "sh": Runner(SHELL, runs="script", after="-c"),
    "cmd": Runner(Options(windows=True), runs="joined", after="/c /k"),
    "pwsh": Runner(POWERSHELL, runs="joined", after="-c -command"),
    "invoke-expression": Runner(Options(switches="-command", windows=True), runs="joined"),
    "call": Runner(by_path=False),
    "start": Runner(_START, by_path=False),
    "start-process": Runner(_START),
    "python": Runner(PYTHON, after="-m", unless="-c"),
    "coverage run": Runner(Options("--source --rcfile --omit --include", "-m -a -p --branch")),
    **dict.fromkeys(("uv run", "uv tool run", "uvx"), Runner(UV)),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), Runner(_CONDA)),
    "poetry run": Runner(Options("-C --directory -P --project")),
    "pipx run": Runner(Options("--spec --python")),
    **dict.fromkeys(("pipenv run", "pdm run", "hatch run", "bundle exec"), Runner()),
    **dict.fromkeys(("npx", "npm exec", "npm x"), Runner(NPM, script="-c --call")),
    **dict.fromkeys(("pnpm exec", "pnpm dlx", "pnpx", "yarn exec", "yarn dlx"), Runner(PNPM)),
    **dict.fromkeys(("bunx", "bun x"), Runner(PNPM)),
    "rustup run": Runner(operands=1),
    "direnv exec": Runner(operands=1),
    **dict.fromkeys(("nohup", "builtin", "busybox", "cross-env", "corepack"), Runner()),
    **dict.fromkeys(("rtk", "rtk proxy", "rtk err", "rtk test"), Runner()),
    "opencode-permits run": Runner(
        Options("--pool --limit --timeout --priority --label --system-prompt --system-prompt-file")
    ),
}
# These do work of their own, and run the words between such a flag and a ";" or "+".
_EXEC_FLAGS = {
    "find": ("-exec", "-execdir", "-ok", "-okdir"),
    "fd": ("-x", "-X", "--exec", "--exec-batch"),
}

# The options that may come before a subcommand are those of the program's first entry.
_BY_PROGRAM = {key.partition(" ")[0]: runner for key, runner in reversed(RUNNERS.items())}
_SETTING = re.compile(r"\w++=|-?\Z")


class Started(NamedTuple):
    """What a runner starts: a script, a command, or one of several if its options leave a doubt."""

    script: str | None = None
    windows: bool = False
    candidates: Sequence[Sequence[str]] = ()
    sure: bool = True


def started_by(words: Sequence[str]) -> Started | None:
    runner, at = _runner(words)
    if runner is None or not (runner.by_path or basename(words[0]) == words[0]):
        return None
    flags = f"{runner.after} {runner.unless} {runner.script}"
    stop = skip_options(words, at, runner.options, flags)
    for _ in range(0 if stop.flag else runner.operands):
        stop = skip_options(words, stop.at + 1, runner.options, flags)
    if stop.flag in runner.unless.split() or (runner.after and not stop.flag):
        return None
    if runner.runs == "script":
        # To a shell `-c` is a switch, and the script is its first operand.
        stop = skip_options(words, stop.at, runner.options)
    rest = [stop.attached, *words[stop.at :]] if stop.attached else words[stop.at :]
    if not rest:
        return None
    if runner.runs == "joined":
        return Started(_joined(rest), runner.options.windows)
    if runner.runs == "script" or stop.flag in runner.script.split():
        return Started(rest[0])
    if stop.flag:
        return Started(candidates=[rest])
    return _candidates(words, stop, runner.options)


def executed_by(words: Sequence[str]) -> list[list[str]]:
    """The commands of `find -exec`."""
    commands: list[list[str]] = []
    if flags := _EXEC_FLAGS.get(usual_name(words[0])):
        inside = False
        for word in words:
            if inside and word not in (";", "+"):
                commands[-1].append(word)
            elif inside := word in flags:
                commands.append([])
    return [command for command in commands if command]


def _runner(words: Sequence[str]) -> tuple[Runner | None, int]:
    """The runner that these words name, and where its arguments start."""
    name = usual_name(words[0])
    if name not in _BY_PROGRAM:
        return None, 0
    at = skip_options(words, 1, _BY_PROGRAM[name].options).at
    for count in (2, 1):
        named = [name, *words[at : at + count]]
        if len(named) > count and (runner := RUNNERS.get(" ".join(named).lower())):
            return runner, at + count
    return RUNNERS.get(name), 1


def _candidates(words: Sequence[str], stop: Stop, options: Options) -> Started | None:
    candidates: list[Sequence[str]] = []
    sure = True
    while stop.at < len(words) and len(candidates) < 3:
        word = words[stop.at]
        if not _SETTING.match(word):
            candidates.append(words[stop.at :])
            # A variable here may hold the program, or only more options.
            if stop.sure and not (word.startswith("$") and basename(word) == word):
                break
            sure = False
        stop = skip_options(words, stop.at + 1, options)
    return Started(candidates=candidates, sure=sure) if candidates else None


def _joined(words: Sequence[str]) -> str:
    """A program's path may have a space in it, so it gets back the quotes that it had."""
    if " " in words[0] and words[0].lower().endswith((".exe", ".cmd", ".bat")) and words[1:]:
        return " ".join([f'"{words[0]}"', *words[1:]])
    return " ".join(words)
