import pytest

from opencode_permits._machine.kinds import MAX_LENGTH, TOO_LARGE, UNREADABLE, kind_of
from opencode_permits._machine.system.checkouts import all_exist

KINDS = {
    None: [
        "",
        "cd app && ls -la | grep x | tail -3; sleep 1",
        "git -C app --no-pager log -3 && git status",
        "export A=$(pwd); [ -f a ] && /bin/cat a",
        "for f in *.py; do wc -l $f; done",
        r"find . -name '*.py' -exec grep -l a {} \; | xargs -r wc",
        "timeout 5 curl -s localhost",
        "rtk grep a",
        "bash -c 'ls; pwd'",
        "source .venv/bin/activate",
        "command -v cargo && cargo --version",
        "cat > a.sh <<'EOF'\n$(make)\nEOF",
        "Get-ChildItem | Where-Object { $_.Length -gt 5 } | Select-Object -First 3",
        '$a = @{ b = 1; c=2 }; if (-not $?) { "failed" }; (Get-Date).Year',
        "cmd /c DIR /b",
        "timeout /T 5 /nobreak",
        "opencode-permits status",
    ],
    "pytest": [
        "pytest",
        "pytest -xq --tb short --new-flag 3 .",
        "uv run pytest 2>&1 | tail -20; echo $?",
        "pytest tests/",
        ". .venv/bin/activate && timeout $T python3 -m pytest",
        "pytest; pytest -q",
    ],
    "pytest -j4": ["pytest -n 4", "pytest -n3", "pytest --numprocesses=4"],
    "pytest -j": ["pytest -n auto"],
    "pytest …/": ["pytest tests/unit", "cd api && pytest"],
    "pytest …": [
        "pytest tests/a.py",
        "pytest -x tests/b.py::one",
        "pytest test",
        "pytest -k one",
        "git diff --name-only | xargs pytest",
        "find . -exec pytest {} +",
    ],
    "make": ["make", "make CC=clang"],
    "make -j1": ["make -j1"],
    "make -j64": ["make -j 64", "make --jobs=48"],
    "make -j": ["make -j $(nproc)", "make -j $N"],
    "make -j8 …/": ["make -j8 -C build"],
    "make …": ["make a.o", "make app"],
    "make test -j": ["make -j test"],
    "make test …": ["make test-unit"],
    "npm test": ["npm t", "npm run test", "npm run -s test"],
    "npm test …/": ["npm --prefix a test -- --run"],
    "npm test --watch": ["npm test -- --watch"],
    "npm test --all": ["npm test --workspaces"],
    "tsc": ["tsc", "npx tsc --noEmit"],
    "tsc --watch": ["tsc -w", "npx tsc --watch"],
    "npm run dev": ["npm run dev &", "NPM.CMD run dev", "npm run dev -- --port 3000"],
    "npm run test:unit": ["npm run test:unit"],
    "pnpm build …/": ["pnpm --filter web build", "pnpm -F api run build"],
    "cargo build": ["cargo +nightly b --release", r"if ($?) { C:\bin\CARGO.EXE BUILD }"],
    "cargo test …": ["cargo test one -- --nocapture"],
    "cargo test …/": ["cargo test -p core"],
    "cargo test --all": ["cargo test --workspace"],
    "go test": ["go test -race ./..."],
    "gradle build": ["./gradlew build", r".\gradlew.bat build"],
    "git commit …": ["git add . && git commit -m 'Fix it'"],
    "python train.py …": ["python train.py a", "python3.12 -u src/train.py --data b"],
    "python hog.py …": ["python3 -IS /tmp/x/hog.py /tmp/x c3 400", "python hog.py test"],
    "python -c": ["python -c 'print(1)' a"],
    "sh ci.sh": ["bash -e scripts/ci.sh"],
    "source build.sh": ["source build.sh"],
    "source build-env.sh": [". ./build-env.sh"],
    "source run_src": ["source ./run_src"],
    "hog …": ["./hog a.dat", "hog b", "/opt/hog -f 1.dat", "hog test-data", "hog 400"],
    "hog serve": ["hog serve --port 80"],
    "test": ["scripts/test", "python -m test", "test.bat", "pdm run test", "hatch run test"],
    "env …": ["env --new-flag a ls"],
    "(unnamed)": ["$PROGRAM", 'sh -c "$SCRIPT"'],
    "cargo build + npm test": ["npm t && cargo build", "echo $(cargo build); npm test"],
    UNREADABLE: ["echo 'never closed", "ls $(", "sh -c 'ls \"'"],
    TOO_LARGE: ["ls;" * 5000],
}


@pytest.mark.parametrize(
    ("line", "kind"),
    [(line, kind) for kind, lines in KINDS.items() for line in lines],
    ids=lambda value: str(value)[:40],
)
def test_a_line_has_its_kind(line, kind):
    assert (kind_of(line, "/project").kind or None) == kind


@pytest.mark.parametrize(
    "template",
    [
        "hog X",
        "A=X hog --token X > X",
        "hog <<EOF\nX\nEOF",
        "make X",
        "pytest -k X",
        "cargo test X",
        "cargo --new-flag X test",
        "npm install X",
        "npm run --new-flag X build",
        "uv run --new-flag X pytest",
        "timeout 5 $PROGRAM X",
        "sudo -u X hog",
        "./start X",
        "python -c X",
        "python - X",
        "python --new-flag X a.py",
        "node -e X",
        "node --test X",
        "perl -ne X",
        "sh -c hog X",
        "deno run https://example.test/X",
        "npx https://example.test/X",
        "git clone X",
        "hog ^\n X",
        "hog `\n X `\n X",
        '$env:A = "X"; hog',
        'Write-Host "`nX`n"; hog',
        "hog 'X",
    ],
)
def test_no_other_argument_gets_into_a_kind(template):
    kind = kind_of(template.replace("X", "hunter2")).kind
    assert kind
    assert "hunter2" not in kind


def test_a_kind_of_many_commands_is_cut_the_same_in_any_order():
    programs = [f"program{number}" for number in range(50)]
    kind = kind_of("; ".join(programs)).kind
    assert kind == kind_of("; ".join(reversed(programs))).kind
    assert kind.endswith(" + more")
    assert len(kind) <= MAX_LENGTH


def test_a_calls_own_folder_counts_as_cd_does():
    assert kind_of("pytest", "/project", "api").kind == "pytest …/"
    assert kind_of("pytest", "/project", "/project").kind == "pytest"


def test_inline_code_is_told_apart_by_its_text():
    lines = ["python -c a", "python -c b", "python <<E\na\nE", "python <<E\nb\nE", "python -c a"]
    assert len({kind_of(line)[:2] for line in lines}) == 4


@pytest.mark.parametrize(
    ("line", "is_real"),
    [
        ("API_KEY= hunter2 tool", False),
        ("curl https://example.test/?a=1&hunter2", False),
        ("python hunter2", False),
        ("./hunter2", False),
        ("API_KEY=hunter2 tool", True),
        ("python app/main.py", True),
        ("cd app && python main.py", True),
    ],
)
def test_a_kind_is_confirmed_only_if_its_words_are_on_disk(line, is_real, tmp_path):
    (tmp_path / "app").mkdir()
    for name in "app/main.py", "app/tool":
        (tmp_path / name).touch(0o755)
    identity = kind_of(line, str(tmp_path))
    assert all_exist(identity.files, identity.folders, str(tmp_path / "app")) == is_real
