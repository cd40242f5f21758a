"""What the block leaves out, judged by git itself."""

import json
import os
import re
import shutil
import subprocess

import pytest

from opencode_permits import PermitsError
from opencode_permits._config.options import PrecacheOptions
from opencode_permits._precache import block

NAMES = ["a.py", "a.log", "b1.txt", "src/a.py", "src/a.log", "src/deep/b.py", "out/x/y.py"]
ODD_NAMES = [":(top)x", "*", "-n", "#x", "!x", "a b ", "line\nbreak", "é", "caf\udce9", "b\\s"]
RULES = [
    "*\n!*/\n!*.py",
    "[z-a]\n*.log\n[\n\\\n!\n/",
    "\ufeff*.log\r\nout/\r\n",
    "src//\n***/b1.txt\n*.log\n!*[",
    "out\n!out/x/y.py",
    "/*\n!/src\n/src/*\n!/src/deep",
    "src/**\n!src/**/\n!**/b.py",
    "**/deep/\nout/**/y.py\n/a.*\na.py/",
    "*.[^p]*\n!?[[:digit:]].txt  ",
    "#x\n\\!x\n\\*\na b\\ \n:*\nline*\né\ncaf*\nb\\\\s\n-n",
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(tmp_path / "home/.gitconfig", "[user]\nname = A\nemail = a@example.com\n")
    return tmp_path / "home"


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "app")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def git(folder, *args):
    done = subprocess.run(["git", "-C", folder, *args], check=True, capture_output=True)
    return os.fsdecode(done.stdout)


def repository(folder, names=NAMES):
    for name in names:
        write(folder / name, "text")
    git(folder, "init")
    return folder


def seen_by_git(folder):
    listed = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return {name for name in listed.split("\0") if os.path.isfile(folder / name)}  # noqa: PTH113


def build(folder, *files):
    return block.build(folder, PrecacheOptions(files=list(files)))


def mapped(built):
    """The paths of the files on the map."""
    paths = set()
    for line in built.snapshot.map.splitlines():
        words = re.findall(r'"(?:[^"\\]|\\.)*"|[^\s:]+', line)
        folder, *names = (json.loads(word) if word[0] == '"' else word for word in words)
        paths |= {folder.removeprefix("./") + name for name in names if name[-1] != "/"}
    return paths


def assert_sends(folder, expected, names=NAMES):
    built = build(folder, *names)
    assert mapped(built) == expected
    assert set(built.sections) == expected & set(names)


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("where", ["in a repository", "outside, with no git"])
def test_rules_mean_what_they_mean_to_git(tmp_path, monkeypatch, rules, where):
    project = repository(tmp_path / "app", NAMES + ODD_NAMES)
    write(project / ".gitignore", rules)
    write(project / "src/.gitignore", "!a.log\n/b.py")
    expected = seen_by_git(project)
    if where != "in a repository":
        shutil.rmtree(project / ".git")
        monkeypatch.setenv("PATH", "")
    assert_sends(project, expected)


def test_a_tracked_file_is_sent_though_a_rule_matches_it(repo):
    write(repo / ".gitignore", "*.log\nout/")
    write(repo / "out/x/untracked")
    git(repo, "add", "--force", "a.log", "out/x/y.py")
    assert {"a.log", "out/x/y.py"} < seen_by_git(repo)
    assert_sends(repo, seen_by_git(repo))


def test_a_subfolder_of_a_worktree_has_the_shared_and_the_global_excludes(repo, home):
    git(repo, "commit", "--allow-empty", "--message", "first")
    git(repo, "worktree", "add", "../other")
    project = repo.parent / "other/part"
    for name in NAMES:
        write(project / name)
    write(repo / ".git/info/exclude", "*.log")
    write(home / ".config/git/ignore", "*.txt")
    write(project.parent / ".gitignore", "/part/src")
    assert seen_by_git(project) == {"a.py", "out/x/y.py"}
    assert_sends(project, seen_by_git(project))


def test_a_sparse_checkout_has_the_rules_that_it_left_off_the_disk(repo):
    write(repo / ".gitignore", "*.log")
    git(repo, "add", ".")
    git(repo, "commit", "--message", "first")
    git(repo, "sparse-checkout", "set", "--no-cone", "/src/")
    assert seen_by_git(repo) == {"src/a.py", "src/deep/b.py"}
    assert_sends(repo, seen_by_git(repo))


@pytest.mark.parametrize("kind", ["submodule", "nested", "in a plain folder"])
def test_an_inner_repository_has_its_own_rules(repo, kind):
    inner = repository(repo / "inner")
    git(inner, "add", "a.py")
    git(inner, "commit", "--message", "first")
    write(inner / ".git/info/exclude", "*.py")
    write(repo / ".gitignore", "*.log")
    if kind == "submodule":
        git(repo, "submodule", "add", "./inner")
        git(repo, "submodule", "absorbgitdirs")
    expected = seen_by_git(repo) | {f"inner/{name}" for name in seen_by_git(inner)}
    if kind == "in a plain folder":
        shutil.rmtree(repo / ".git")
    assert_sends(repo, expected, [f"inner/{name}" for name in NAMES])


def test_the_variables_of_whoever_started_the_sidecar_do_not_count(repo, monkeypatch):
    write(repo / ".git/info/exclude", "*.log")
    expected, other = seen_by_git(repo), repository(repo.with_name("other"))
    git(other, "add", ".")
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    assert_sends(repo, expected)


def test_no_program_of_the_repositorys_config_is_run(repo):
    write(repo / ".gitignore", "*.log")
    git(repo, "add", ".")
    git(repo, "config", "core.fsmonitor", "touch ran #")
    built = build(repo)
    assert not (repo / "ran").exists()
    assert mapped(built) == seen_by_git(repo) - {"ran"}
    assert (repo / "ran").exists(), "plain git does run it"


def test_nothing_is_sent_from_a_repository_that_git_cannot_judge(repo, monkeypatch):
    write(repo / "src/.git", "gitdir: /gone")
    built = build(repo, "src/a.py")
    assert not any(path.startswith("src/") for path in [*mapped(built), *built.sections])
    assert ["not a git repository" in warning for warning in built.warnings] == [True, True]
    with pytest.raises(PermitsError, match="not a git repository"):
        build(repo / "src")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(PermitsError, match="git cannot be run"):
        build(repo)


def test_an_empty_git_folder_is_no_repository(tmp_path):
    (tmp_path / ".git").mkdir()
    write(tmp_path / "app/a.py")
    assert_sends(tmp_path / "app", {"a.py"})


@pytest.mark.parametrize("in_repository", [True, False])
def test_an_unreadable_folder_costs_only_itself(repo, sidecar, in_repository):
    options = {"precache": {"files": ["a.py", "src/a.py"]}}
    write(repo / "opencode.json", json.dumps({"plugin": [["opencode-permits", options]]}))
    if not in_repository:
        shutil.rmtree(repo / ".git")
    # Root reads every folder through its capabilities, so the command runs without them.
    plain_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)
    (repo / "src").chmod(0)
    command = [*plain_user, sidecar.command, "precache", "--json"]
    done = subprocess.run(command, cwd=repo, env=sidecar.env, capture_output=True, text=True)
    (repo / "src").chmod(0o755)
    assert done.returncode == 0, done.stderr
    shown = json.loads(done.stdout)
    assert all(text in shown["text"] for text in ("file a.py", "out/x/: y.py"))
    assert shown["warnings"] == [
        "precache leaves out src/a.py: Permission denied",
        "precache leaves out src/: Permission denied",
    ]


CHANGES = {
    "own rules": lambda repo, home: write(repo / "src/deep/.gitignore", "b.py"),
    "outer rules": lambda repo, home: write(repo / ".gitignore", "*.py"),
    "exclude": lambda repo, home: write(repo / ".git/info/exclude", "*.py"),
    "global excludes": lambda repo, home: write(home / ".config/git/ignore", "*.py"),
    "config": lambda repo, home: git(repo, "config", "core.excludesFile", "~/python"),
    "global config": lambda repo, home: git(
        repo, "config", "--global", "core.excludesFile", "~/python"
    ),
    "included config": lambda repo, home: write(home / "more", "[core]\nexcludesFile = ~/python"),
    "tracked": lambda repo, home: git(repo, "add", "--force", "src/a.log"),
    "new repository": lambda repo, home: git(repo / "src", "init"),
    "no repository": lambda repo, home: shutil.rmtree(repo / ".git"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_stat_alone_finds_a_change_to_what_git_ignores(repo, home, tmp_path, change):
    write(home / "python", "*.py")
    write(repo / ".git/info/exclude", "*.log")
    git(repo, "config", "--global", "include.path", "more")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    before = build(repo / "src")
    assert not before.stamps.changed()
    CHANGES[change](repo, home)
    assert before.stamps.changed()
    assert mapped(build(repo / "src")) != mapped(before)


def test_the_excludes_file_that_a_config_names_is_watched(repo, home, tmp_path):
    git(repo, "config", "--global", "core.excludesFile", "~/mine")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    before = build(repo)
    assert not before.stamps.changed()
    write(home / "mine", "*.py")
    assert before.stamps.changed()
