"""What is known of common programs: their names, their options, and what their operands mean."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from .options import Options, skip_options


class Program(NamedTuple):
    first: Literal["subcommand", "script", "task", "target"]
    """What its first operand is. A task is a name from a build file, and may be a file's."""
    options: Options = Options()
    groups: str = ""
    """Subcommands that are followed by another, or by the name of a script."""
    modes: str = ""
    """Flags that stand in place of a subcommand or script."""
    selectors: str = ""
    """Flags whose value is a target."""


def _letters(letters: str) -> str:
    return " ".join(f"-{letter}" for letter in letters)


PYTHON = Options("-W -X --check-hash-based-pycs", _letters("bBdEiIOPsSux3") + " -OO")
SHELL = Options(
    "-o +o -O +O --rcfile --init-file",
    _letters("abefhiklmnprtuxBCEHPT") + " --login --noprofile --norc --posix",
)
POWERSHELL = Options(
    "-executionpolicy -ep -ex -workingdirectory -wd -windowstyle -inputformat -outputformat",
    "-noprofile -nop -nologo -noninteractive -noexit -file -f",
    windows=True,
)
NPM = Options(
    "--prefix -C -w --workspace -p --package --registry --loglevel --cache --reporter",
    "-s -g --no --no-install --if-present --workspaces -ws --offline --prefer-offline",
)
PNPM = Options(
    "-C --dir -F --filter --package --reporter --workspace-concurrency --cwd",
    "-r --recursive -w -s --parallel --stream --if-present --bun",
)
UV = Options(
    "--with -w --with-editable --with-requirements --python -p --project --directory --package"
    " --extra --group --only-group --no-group --env-file --from --index --index-url --cache-dir",
    "--frozen --locked --no-sync --no-project --isolated --active --offline --dev --no-dev"
    " --all-extras --all-groups --all-packages --no-cache -m --module -s --script",
)
_NODE = Options(
    "-r --require --import --loader --env-file --conditions -C",
    "--inspect --watch --no-warnings --enable-source-maps --expose-gc --experimental-vm-modules",
)
_JS_TESTS = Options("-c --config --reporter --maxWorkers --pool --root --environment")

PROGRAMS = {
    "python": Program("script", PYTHON, modes="-c"),
    "node": Program("script", _NODE, modes="-e --eval -p --print --test"),
    "tsx": Program("script", _NODE, groups="watch", modes="-e --eval --test"),
    "ts-node": Program("script", _NODE, modes="-e --eval"),
    "ruby": Program("script", Options("-I -r", "-w"), modes="-e"),
    "perl": Program("script", Options("-I -M", "-w -n -p -l -a -i"), modes="-e -E"),
    "php": Program("script", Options("-d -c"), modes="-r -S"),
    "rscript": Program("script", modes="-e"),
    "java": Program("script", Options("-cp -classpath --class-path -p", "-jar -ea")),
    "sh": Program("script", SHELL, modes="-c -s"),
    "pwsh": Program("script", POWERSHELL, modes="-c -command -e -encodedcommand"),
    "source": Program("script"),
    "npm": Program("subcommand", NPM, groups="run", selectors="-w --workspace"),
    "pnpm": Program("subcommand", PNPM, groups="run", selectors="-F --filter"),
    "yarn": Program("subcommand", PNPM, groups="run"),
    "bun": Program("script", PNPM, groups="run", modes="-e --eval -p --print"),
    "deno": Program("script", Options("-c --config", "-A --allow-all"), groups="run task"),
    "cargo": Program(
        "subcommand",
        Options(
            "-C -Z --config --color --manifest-path --target --target-dir --profile -F --features"
            " -j --jobs --message-format -D -W -A",
            "--locked --offline --frozen",
        ),
        groups="nextest",
        selectors="-p --package --test --bin --example",
    ),
    "go": Program("subcommand", Options("-C -o -tags -ldflags -timeout"), "mod", selectors="-run"),
    "dotnet": Program("subcommand", Options("-c --configuration -o -v"), selectors="--filter"),
    "git": Program("subcommand", Options("-C -c --git-dir --work-tree", "--no-pager -P")),
    "docker": Program(
        "subcommand",
        Options("-H --context -f --file -p --project-name --profile --env-file -t --tag"),
        groups="compose buildx image container",
    ),
    "uv": Program("subcommand", UV, groups="pip tool"),
    "pip": Program("subcommand"),
    "poetry": Program("subcommand", Options("-C --directory -P --project")),
    "bazel": Program("subcommand"),
    "mix": Program("subcommand"),
    "swift": Program("script", Options("-c --configuration"), modes="-e"),
    "turbo": Program("subcommand", groups="run", selectors="-F --filter"),
    "just": Program("subcommand", Options("-f --justfile -d --working-directory")),
    "make": Program("task", Options("-C --directory -f --file -I", "-s -k -B")),
    "ninja": Program("task", Options("-C -f -j")),
    "gradle": Program("task", Options("-p --project-dir -x --console"), selectors="--tests"),
    "mvn": Program("task", Options("-f -P -T -s", "-B -o"), selectors="-pl -Dtest"),
    "cmake": Program("target", Options("-S -B -G -D --config --preset"), modes="--build --install"),
    "pytest": Program(
        "target",
        Options(
            "-n --numprocesses --dist -c -p -o -W -r --tb --color --rootdir --basetemp --maxfail"
            " --junitxml --cov-report --ignore --deselect --timeout --durations --log-level",
            "-x -s -l",
        ),
        selectors="-k -m",
    ),
    "jest": Program("target", _JS_TESTS, selectors="-t --testNamePattern --testPathPattern"),
    "vitest": Program("task", _JS_TESTS, selectors="-t --testNamePattern --project"),
    "tsc": Program("target", Options("-p --project --outDir --target --module")),
}

# Other names of a program in these tables.
_USUAL_NAMES = {
    **dict.fromkeys(("bash", "zsh", "dash", "ksh", "ash"), "sh"),
    **{"py": "python", "pypy": "python", "py.test": "pytest", "nodejs": "node", ".": "source"},
    **{"gmake": "make", "gradlew": "gradle", "mvnw": "mvn", "gtimeout": "timeout"},
    **{"powershell": "pwsh", "podman": "docker", "iex": "invoke-expression"},
}

# Ways to write a subcommand, each with the usual way. The longest that fits is taken.
_ALIASES = {
    **dict.fromkeys(("npm t", "npm tst", "npm run test", "npm run-script test"), "npm test"),
    **{"npm run start": "npm start", "npm run-script": "npm run", "npm i": "npm install"},
    **{"pnpm t": "pnpm test", "pnpm i": "pnpm install", "pnpm run": "pnpm", "yarn run": "yarn"},
    **{f"cargo {name[0]}": f"cargo {name}" for name in ("build", "check", "run", "test")},
}

_SUFFIXES = (".exe", ".cmd", ".bat")
_VERSIONED = re.compile(r"(python|pypy|pip)[\d.]++")


def basename(path: str) -> str:
    return path[max(path.rfind("/"), path.rfind("\\")) + 1 :]


def without_suffix(path: str) -> str:
    return path[:-4] if path[-4:].lower() in _SUFFIXES else path


def bare_name(word: str) -> str:
    """Without a folder, a Windows suffix, or the version in `npx vitest@3`."""
    return without_suffix(basename(word)).partition("@")[0]


def usual_name(word: str) -> str:
    """The name by which the tables know a program."""
    name = bare_name(word).lower()
    if versioned := _VERSIONED.fullmatch(name):
        name = versioned[1]
    return _USUAL_NAMES.get(name, name)


def subcommand_first(words: Sequence[str]) -> list[str]:
    """`cargo +nightly -q test` as `cargo test`."""
    program = PROGRAMS.get(usual_name(words[0]))
    if program and program.first == "subcommand":
        stop = skip_options(words, 1, program.options)
        if stop.sure and stop.at < len(words):
            return [words[0], *words[stop.at :]]
    return list(words)


def unaliased(words: Sequence[str]) -> list[str]:
    """`npm t` as `npm test`."""
    for count in (3, 2):
        if usual := _ALIASES.get(" ".join(words[:count]).lower()):
            return [*usual.split(), *words[count:]]
    return list(words)
