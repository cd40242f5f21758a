import asyncio
import os
import re
import threading

import pytest

from opencode_permits._config.options import PrecacheOptions
from opencode_permits._precache import bases, block, stamps
from opencode_permits._precache.bases import Bases
from tests.harness.wait import until


@pytest.fixture
def project(tmp_path):
    files = {
        "notes.md": "the plan\n",
        "src/main.py": "",
        "src/.gitignore": "!kept.log\n/generated/\n",
        "src/kept.log": "",
        "src/generated/x.py": "",
        ".gitignore": "\ufeff*.log\r\nsecret/\r\n!\r\n",
        "debug.log": "",
        "secret/key.txt": "KEY",
    }
    for name, text in files.items():
        (tmp_path / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "app" / name).write_text(text)
    return tmp_path / "app"


def build(project, *files, **options):
    return block.build(project, PrecacheOptions(files=list(files), **options))


def test_the_map_respects_gitignore_outside_git_too(project):
    assert (
        build(project).snapshot.map
        == "./: src/ .gitignore notes.md\nsrc/: .gitignore kept.log main.py"
    )


def test_the_bytes_depend_only_on_the_content(project):
    first = build(project, "notes.md")
    os.utime(project / "notes.md", (0, 0))
    (project / "notes.md").write_bytes(b"\xef\xbb\xbfthe plan\r\n")
    again = build(project.rename(project.with_name("moved")), "notes.md")
    assert again.text == first.text
    assert again.update_since(first.snapshot) == ""


def test_an_update_holds_just_what_changed(project):
    (project / "same.md").write_text("unchanged")
    (project / "doomed.md").write_text("doomed")
    names = "notes.md", "same.md", "doomed.md"
    old = build(project, *names).snapshot
    (project / "notes.md").write_text("a new plan")
    (project / "doomed.md").unlink()
    update = build(project, *names).update_since(old)
    assert all(text in update for text in (old.version, "a new plan", "file doomed.md is gone"))
    assert not any(text in update for text in ("unchanged", "main.py"))


@pytest.mark.parametrize(
    "change",
    [
        lambda project: (project / "notes.md").write_text("THE PLAN\n"),
        lambda project: (project / "src/new.py").touch(),
        lambda project: (project / "src/.gitignore").write_text("*"),
        lambda project: (project / "secret/../later.md").write_text("here now"),
    ],
)
def test_stat_alone_finds_each_kind_of_change(project, change):
    for path in [project, *project.rglob("*")]:
        os.utime(path, (0, 0))
    built = build(project, "notes.md", "later.md")
    (project / "src/main.py").write_text("not in the block")
    assert not built.stamps.changed()
    change(project)
    assert built.stamps.changed()


def test_a_file_as_fresh_as_the_build_is_not_trusted(project, monkeypatch):
    monkeypatch.setattr(stamps, "_TIMESTAMP_GRAIN_NS", 10**12)
    assert build(project, "notes.md").stamps.changed()


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("missing.md", "it does not exist"),
        ("secret/key.txt", "git ignores it"),
        ("link-to-secret", "git ignores it"),
        ("../outside.txt", "it is outside the project"),
        ("link-out", "it is outside the project"),
        ("folder-out/outside.txt", "it is outside the project"),
        ("image.png", "it is binary"),
        ("src", "it is not a file"),
        ("pipe", "it is not a file"),
    ],
)
def test_what_is_left_out_is_named(project, name, why):
    (project.parent / "outside.txt").write_text("KEY")
    (project / "link-out").symlink_to("../outside.txt")
    (project / "folder-out").symlink_to("..")
    (project / "link-to-secret").symlink_to("secret/key.txt")
    (project / "image.png").write_bytes(b"KEY\0")
    os.mkfifo(project / "pipe")
    built = build(project, name)
    assert f"{name}: {why}" in built.warnings[0]
    assert "KEY" not in built.text
    assert "outside.txt" not in built.text


@pytest.mark.parametrize("most", [1024, 2000, 5000])
def test_max_bytes_holds_and_the_block_says_what_it_cut(project, most):
    (project / "big.md").write_text("é" * 5000)
    for n in range(60):
        (project / f"folder-with-a-long-name-{n}/inner").mkdir(parents=True)
    built = build(project, "big.md", "notes.md", maxBytes=most)
    assert len(built.text.encode()) <= most
    assert re.search(r"file big.md \(maxBytes cut it to \d+ of 10000 bytes\)", built.text)
    assert "folders unopened" in built.text
    assert "the plan" in built.text or "maxBytes left out 1 more files" in built.text


def test_no_text_or_name_can_pose_as_the_blocks_structure(project):
    old = build(project, "notes.md")
    (project / "notes.md").write_text(old.text)
    (project / f"x\n=== {old.snapshot.version} end").touch()
    (project / os.fsdecode(b"caf\xe9")).touch()
    new = build(project, "notes.md")
    marks = re.findall(rf"(?m)^=== {new.snapshot.version} (.*)", new.text)
    assert marks == ["base context", "map", "file notes.md", "end"]
    assert len(new.snapshot.map.encode().splitlines()) == 2


def test_many_askers_share_one_build(project, monkeypatch):
    builds, real = [], block.build
    monkeypatch.setattr(block, "build", lambda *args: builds.append(1) or real(*args))

    async def ask():
        shared = Bases()
        return await asyncio.gather(
            *(shared.current(project, PrecacheOptions(), print) for _ in range(20))
        )

    assert len({found.text for found in asyncio.run(ask())}) == len(builds) == 1


def test_a_failed_or_slow_build_gives_a_warning_and_no_block(project, monkeypatch):
    warnings, release = [], threading.Event()

    async def ask(root):
        try:
            return await Bases().current(root, PrecacheOptions(), warnings.append)
        finally:
            release.set()

    assert asyncio.run(ask(project / "gone")) is None
    release.clear()
    monkeypatch.setattr(bases, "BUILD_WAIT", 0.05)
    monkeypatch.setattr(block, "build", lambda *_: release.wait())
    assert asyncio.run(ask(project)) is None
    assert "No such file" in warnings[0]
    assert "it took over" in warnings[1]


def test_slow_builds_neither_pile_up_nor_hold_up_others(project, monkeypatch):
    began, release, real = [], threading.Event(), block.build
    # More than asyncio's pool has threads, and more than `Bases` remembers.
    slow = [project / f"slow{n}" for n in range(40)]

    def build_slowly(root, options):
        if root != project:
            began.append(root)
            release.wait()
        return real(project, options)

    async def ask():
        shared, options = Bases(), PrecacheOptions()
        with monkeypatch.context() as patch:
            patch.setattr(bases, "BUILD_WAIT", 0.01)
            for _ in range(5):
                await asyncio.gather(*(shared.current(root, options, print) for root in slow))
        try:
            assert len(asyncio.all_tasks()) <= 1 + 2 * len(slow)
            assert await shared.current(project, options, print)
            await asyncio.wait_for(asyncio.to_thread(until, lambda: len(began) >= len(slow)), 60)
            assert sorted(began) == sorted(slow)
        finally:
            release.set()

    monkeypatch.setattr(block, "build", build_slowly)
    asyncio.run(ask())


def test_an_edit_during_a_build_reaches_whoever_asks_after_it(project, monkeypatch):
    built, release, real = threading.Event(), threading.Event(), block.build

    def build_and_pause(*args):
        result = real(*args)
        built.set()
        release.wait()
        return result

    async def ask():
        shared, options = Bases(), PrecacheOptions(files=["notes.md"])
        first = asyncio.create_task(shared.current(project, options, print))
        await asyncio.to_thread(built.wait)
        (project / "notes.md").write_text("a new plan")
        asyncio.get_running_loop().call_soon(release.set)
        second = await shared.current(project, options, print)
        return ["a new plan" in found.text for found in (await first, second)]

    monkeypatch.setattr(block, "build", build_and_pause)
    assert asyncio.run(ask()) == [False, True]
