"""Which lines fall in a pool. The plainest cases are in test_calls.py."""

import pytest

from opencode_permits._calls.globs import TOO_LARGE, Verdict, first_match, verdicts
from opencode_permits._shell.budget import MAX_LENGTH

WINDOWS = [
    "& cargo build",
    "cd app; & cargo build",
    "cd app; if ($?) { cargo build }",
    "if (Test-Path a) {cargo build} else {echo no}",
    r"C:\tools\cargo.exe build",
    r"C:\TOOLS\CARGO.EXE BUILD",
    r"tools\cargo build",
    r".\cargo.bat build",
    r'& "C:\Program Files\Rust\cargo.exe" build',
    r"& 'C:\Program Files\Rust\cargo.exe' build",
    r'"C:\Program Files\Rust\cargo.exe" build',
    r'& "$env:USERPROFILE\.cargo\bin\cargo.exe" build',
    r"%USERPROFILE%\.cargo\bin\cargo build",
    r"cd C:\app\; cargo build",
    r'cd "C:\my app\"; cargo build',
    "Cargo Build",
    '$env:RUST_LOG="debug"; cargo build',
    "$out = cargo build 2>&1",
    "$out=cargo build",
    "cargo `\n  build",
    "cargo `\r\n  build `\r\n  2>$null",
    "cargo ^\r\n  build",
    "try { cargo build } catch { exit 1 }",
    "foreach ($p in $all) { cargo build }",
    "ls | % { cargo build }",
    "ls | foreach-object { cargo build }",
    "Measure-Command { cargo build | Out-Null }",
    'Write-Host "a`n"; cargo build; Write-Host "b`n"',
    'Write-Host "got $(cargo build)"',
    "<# it's #> cargo build",
    "cmd /c cargo build",
    'CMD.EXE /D /S /C "cd app && cargo build"',
    "cmd //c cargo build",
    r'cmd /c "C:\Program Files\cargo.exe" build',
    r"cd /d C:\app & cargo build",
    "set A=1&& cargo build >nul",
    "if exist Cargo.toml cargo build",
    'IF NOT "%A%"=="1" (cargo build)',
    "for %p in (a b) do cargo build",
    "@cargo build",
    "call cargo build",
    'start "" /wait cargo build',
    'pwsh -c "cargo build"',
    'powershell.exe -NoProfile -ExecutionPolicy Bypass -Command "& { cargo build }"',
    'Invoke-Expression "cargo build"',
]
WRAPPED = [
    "T=60; timeout $T cargo build",
    "timeout -k 5 --signal=INT ${T}s cargo build",
    "sudo " + "-u env " * 40 + "cargo build",
    "sudo -Eu bob cargo build",
    "sudo --new-flag value cargo build",
    "sudo --new-switch cargo build",
    "env -i -u A B=1 cargo build",
    "env $VARS cargo build",
    "env -S 'cargo build'",
    "nice -10 ionice -c3 stdbuf -oL nohup cargo build",
    "/usr/bin/time -f %M cargo build",
    "flock /tmp/lock cargo build",
    "flock /tmp/lock -c 'cargo build'",
    "command cargo build",
    "eval cargo build",
    "rtk cargo build",
    "export A=1 B=2; rtk proxy cargo build",
    "ls | xargs -0 -P 4 -I{} sh -c 'cd {} && cargo build'",
    r"find . -name Cargo.toml -exec ls {} + -execdir cargo build \;",
    "bash -ce 'cargo build'",
    "opencode-permits run --pool builds --limit 1 -- cargo build",
    "rustup run nightly cargo build",
    "cargo +nightly --locked build",
    "cargo b",
]


@pytest.mark.parametrize(
    "line",
    [
        "ls | sort | head\ncargo test 2>&1 | tail",
        "echo == build == && cargo test",
        "cd a && cargo test | grep a$|wc",
        "echo {\U000e0067,b}; cargo test",
        "echo \ud800; cargo test",
        "cat <<EOF\r\ntext\r\nEOF\r\ncargo test\r\n",
        'git commit -m "$(cat <<EOF\ntext\nEOF)" && cargo test',
        "A=1 cargo test\nfi",
        "((cd a; cargo test) | tail)",
        "time A=1 cargo test",
    ],
    ids=ascii,
)
def test_awkward_bash_falls_in_its_pool(line):
    assert first_match(line, ["cargo *"]) == "cargo test"


@pytest.mark.parametrize("line", WINDOWS + WRAPPED)
def test_every_spelling_is_matched_and_excluded_alike(line):
    assert first_match(line, ["cargo build"])
    assert first_match(line, ["cargo *", "!cargo run*"])
    assert first_match(line, ["cargo *", "!cargo build"]) is None


@pytest.mark.parametrize(
    ("glob", "line"),
    [
        ("pytest *", "uv run --with rich -p 3.12 pytest -q"),
        ("pytest *", "uv --directory api run python -m pytest"),
        ("pytest *", "uv tool run pytest"),
        ("pytest *", ".venv/bin/python3.12 -X dev -Bmpytest"),
        ("pytest *", "py -3.12 -m pytest"),
        ("pytest *", "poetry run coverage run -m pytest"),
        ("uv run *", "uv run pytest"),
        ("vitest *", "npx -y vitest@3 run"),
        ("vitest *", "pnpm --filter web exec vitest"),
        ("vitest *", "npm exec -- vitest"),
        ("vitest *", "bunx vitest"),
        ("vitest *", r"node_modules\.bin\vitest.cmd"),
        ("rspec *", "bundle exec rspec"),
        ("npm test*", "npm t"),
        ("npm test*", "npm --prefix web run test -- -u"),
        ("npm run test*", "npm test"),
        ("pnpm run build", "pnpm build"),
        ("gradlew *", r".\gradlew.bat"),
        ("./gradlew *", r".\GRADLEW.BAT test"),
        ("MSBuild *", "msbuild app.sln"),
    ],
)
def test_runners_and_other_names_are_seen_through(glob, line):
    assert first_match(line, [glob])


@pytest.mark.parametrize(
    ("glob", "line"),
    [
        ("cargo *", "command -v cargo"),
        ("cargo *", "xargs -0 grep cargo"),
        ("cargo *", "sudo -u cargo ls"),
        ("cargo *", "find . -name cargo -exec ls {} + -name cargo"),
        ("cargo *", "python tool.py -m cargo"),
        ("cargo *", "bash run.sh -c 'cargo test'"),
        ("cargo *", "echo { cargo test }"),
        ("cargo *", "case $x in cargo) ls;; esac"),
        ("cargo *", "./start cargo"),
        ("cargo *", 'Write-Host "a; cargo build" # cargo build'),
        ("cargo *", "Set-Content a @'\nit's\ncargo build\n'@"),
        ("cargo *", "REM a & cargo build"),
        ("make -j*", "make -J"),
        ("npm test", "npm run test:unit"),
        ("pnpm run *", "pnpm install"),
    ],
)
def test_what_only_looks_like_it_stays_out(glob, line):
    assert first_match(line, [glob]) is None


def test_an_exclusion_covers_one_command_and_not_its_line():
    globs = ["!cargo run*", "cargo *", "!cargo --version"]
    assert first_match("cargo --version && timeout 5 cargo run", globs) is None
    assert first_match("cargo run; cargo test", globs) == "cargo test"
    assert first_match("sh -c 'cargo run; cargo test'", globs) == "cargo test"


def test_an_exclusion_covers_the_runners_around_the_command():
    assert first_match("nice sh -c 'cargo run'", ["*", "!cargo run"]) is None


def test_an_export_is_not_shown_as_a_command():
    assert first_match("export TOKEN=secret; make", ["*"]) == "make"


def test_verdicts_say_which_glob_decided():
    assert list(verdicts("ls; nice cargo r; npm t", ["cargo *", "npm test", "!cargo run*"])) == [
        Verdict("cargo r", "cargo *", excluded_by="!cargo run*"),
        Verdict("npm test", "npm test"),
    ]


@pytest.mark.parametrize(
    "padding", ["x" * MAX_LENGTH, "a;" * 5000, "$(" * 40 + ")" * 40], ids=["long", "busy", "deep"]
)
def test_a_line_too_large_to_read_is_in_every_pool_whose_program_it_mentions(padding):
    line = f'echo {padding} C"arg"o run'
    assert first_match(line, ["cargo test", "!cargo run"]) == TOO_LARGE
    assert first_match(line, ["*test"]) == TOO_LARGE
    assert first_match(line, ["make *"]) is None


def test_a_long_heredoc_is_still_read():
    line = "cat > notes <<EOF\n" + "cargo test costs $5\n" * 4000 + "EOF\nmake"
    assert first_match(line, ["cargo *", "make"]) == "make"
