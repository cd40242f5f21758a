import io
import json
import os
import pty
import re
import resource
import shlex
import subprocess
import sys
import termios

import psutil
import pytest
from rich.console import Console

from opencode_permits._cli.views import status_text, top_frame
from opencode_permits._client.pool_names import exists, meant
from opencode_permits._client.steering import permits_in
from opencode_permits._config.validate import validate
from opencode_permits._text import duration
from tests.harness.hosts import plugin_path
from tests.harness.sidecar import EMPTY
from tests.harness.simulation import on_a_loop
from tests.harness.wait import until
from tests.machine.computer import Computer, Program

HOSTILE = "[red]x[/red] \x1b]0;title\x07\u202e" + "long " * 100


def test_status_without_a_sidecar_starts_none(sidecar):
    assert sidecar.cli("status").stdout == "Nothing is held or waiting.\n"
    assert (json.loads(sidecar.cli("status", "--json").stdout), sidecar.endpoint) == (EMPTY, None)


def test_status_has_one_row_for_each_call_with_its_title_place_and_reason(running):
    shim = running.connect()
    options = {"auto": False, "pools": {"builds": {"concurrency": 1, "commands": ["cargo *"]}}}
    shim.call("_host.attach", project="/app", options=options, ancestors=[])
    for n, (title, command) in enumerate([("Fix it", "cargo test"), ("Ship it", "cargo build")]):
        fact = {"kind": "call", "lineage": [f"ses_{n}"], "tool": "shell", "command": command}
        shim.send("_host.begin", id=title, ticket=n, held=False, fact=fact | {"title": title})
    running.await_counts(3, 1)
    text = re.sub(r"(?m)^  [0-9a-f]{4} ", "  KEY ", running.cli("status").stdout)
    assert re.sub(r"\b[\d.]+m?s\b", "T", text).splitlines() == [
        "Running",
        '  KEY  cargo test in "Fix it"  for T, holds step:ses_0, builds',
        "        session ses_0, project /app",
        "",
        "Waiting",
        '  KEY  cargo build in "Ship it"  for T, holds step:ses_1',
        '        number 1 in line for builds (1 of 1), behind cargo test in "Fix it"',
        "        session ses_1, project /app",
        "",
        "Pools",
        "  builds: 1 of 1 in use, 1 waiting",
    ]
    frame = running.cli("top", env={"COLUMNS": "100"}).stdout
    assert re.search(r"cargo build +Ship it +1 +builds \(1 of 1\), behind", frame)
    assert (frame.count("cargo build"), "step:" in frame) == (1, False)


def test_status_gives_the_pid_and_memory_of_what_runs(running, probe):
    hog = shlex.split(probe.hog("a", 100, 0, "held"))
    wrapper = running.spawn("run", "--label", "nightly", "--", *hog)
    probe.await_started("a")
    [child] = psutil.Process(wrapper.pid).children()
    row = rf"nightly  for \S+, pid {child.pid}, 1[01]\d MB"
    until(lambda: re.search(row, running.cli("status").stdout))


OPTIONS = validate(
    {
        "auto": False,
        "pools": {"builds": {"tools": ["a"]}, "browser": {"tools": ["b"], "scope": "project"}},
        "models": {"zai": {"concurrency": 1}},
        "subagent": {},
        "machine": {"memory": "8GB", "cpus": 2},
    }
)
IN_USE = ["step:ses_1", "pool:browser:project:/app"]


@pytest.mark.parametrize(
    ("name", "pool"),
    [
        ("subagent", "subagent:machine"),
        ("subagent.concurrency", "subagent:machine"),
        ("tool", "step:ses_1"),
        ("turn", "turn:machine"),
        ("pools.builds", "builds"),
        ("biulds", "builds"),
        ("browser", "pool:browser:project:/app"),
        ("zai", "requests:zai"),
        ("models.zai.tokens", "tokens:zai"),
        ("machine.memory", "memory:machine"),
        ("cpus", "cpus:machine"),
    ],
)
def test_the_pool_that_an_options_name_stands_for(name, pool):
    assert (exists(name, IN_USE, OPTIONS), exists(pool, IN_USE, OPTIONS)) == (False, True)
    assert meant(name, IN_USE, OPTIONS) == [pool]


@pytest.mark.parametrize(
    ("pool", "value", "permits"),
    [
        ("builds", "2", 2),
        ("builds", "2GB", "a whole number"),
        ("memory", "2GB", "called memory:machine"),
        ("builds", "9" * 12, "at most"),
        ("memory:machine", "1250", 1250),
        ("memory:machine", "2GB", 2000),
        ("free-memory:machine", "1.5 gib", 1611),
        ("memory:machine", "1KB", 1),
        ("memory:machine", "1,5GB", "a size"),
        ("cpus:machine", "400", 400),
        ("cpus:machine", "4 cores", 400),
        ("cpus:machine", "1.1", 110),
        ("cpus:machine", "2GB", "a number of cores"),
    ],
)
def test_a_limit_is_read_in_its_pools_unit(pool, value, permits):
    if isinstance(permits, int):
        assert permits_in(value, pool) == permits
    else:
        with pytest.raises(ValueError, match=permits):
            permits_in(value, pool)


def test_limit_says_what_was_meant_and_that_zero_is_no_limit(running):
    assert running.cli("limit", "subagent", 1).stderr.splitlines() == [
        "Nothing uses that pool now, and no option here makes it."
        " To undo this: opencode-permits limit subagent --reset",
        "You may have meant:",
        "  opencode-permits limit subagent:machine 1",
        "There is no subagent:machine here until the plugin's options have this:",
        '  "subagent": {"concurrency": 1}',
    ]
    running.connect().hold("a", "builds")
    done = running.cli("limit", "builds", 0)
    assert (done.stdout, done.stderr) == ("builds has no limit.\n", "")
    assert "is in MB" in running.cli("limit", "memory:machine", 8).stderr


@pytest.mark.parametrize("auto", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_doctor_suggests_auto_only_where_it_is_off_and_all_can_be_pasted(sidecar, auto):
    entry = [plugin_path(sidecar.command), {"auto": auto}]
    (sidecar.folder / "opencode.json").write_text(json.dumps({"plugin": [entry]}))
    text = sidecar.cli("doctor", check=False).stdout
    suggestions = re.findall(r"(?ms)^  (\{[^\n]*\}|\{$.*?^  \})$", text)
    assert [validate(json.loads(each)).tool.concurrency > 0 for each in suggestions] == [True]
    assert ('take "auto": false out' in text) == (not auto)


@on_a_loop
async def test_the_views_give_times_and_name_a_background_shell_by_its_command():
    computer = Computer()
    pools = {"builds": {"concurrency": 1, "commands": ["make *"]}}
    shim = computer.shim(pools=pools, machine={"memory": "1000MB"})
    build = Program(700, seconds=40, cores=0.1)
    await computer.finish([computer.run(shim, "make all", build)])
    computer.run(shim, "npm test", Program(700, seconds=20))
    await computer.pass_time(2)
    # The first has its pool while it waits for memory, which is no part of its run.
    first, _ = computer.run_many(shim, 2, build, "make all")
    await computer.pass_time(28)
    shim.update(first.call, shell="sh_" + "0" * 26)
    listing = shim.call("lease.list").model_dump()
    ran = duration((computer.clock.now() - first.began) * 1000)
    status = status_text(listing, [])
    assert f"[background] make all  for {ran}, usually takes 39.0s, holds builds" in status
    assert "about 30 s to go" in status
    console = Console(width=80, height=24, record=True, file=io.StringIO())
    console.print(top_frame(listing, shim.call("lease.stats").model_dump(), [], console.size))
    frame = console.export_text()
    assert re.search(rf"\[background\] make all .* {ran} +39.0s", frame)
    assert re.search(r"make all .* builds \(1 of 1\).* ~30 s", frame)


@pytest.mark.slow
def test_a_pause_and_a_limit_show_with_no_sidecar_and_top_leaves_on_q(running):
    running.cli("pause")
    assert running.cli("limit", "p", 2, "--for", "30m").stdout.endswith("2 for 30m00s.\n")
    running.cli("stop")
    status = running.cli("status").stdout
    assert re.search(r"(?s)^New work has been paused.*p: 0 of 2.*for 29m\d\ds more", status)
    assert "note  pause: " in running.cli("doctor", check=False).stdout
    waiter = running.spawn("run", "--pool", "p", "--", "true")
    assert "`opencode-permits resume`" in waiter.stderr.readline()

    ours, theirs = pty.openpty()
    settings, seen = termios.tcgetattr(theirs), b""
    streams = {"stdin": theirs, "stdout": theirs, "env": running.env}
    with subprocess.Popen([sys.executable, "-m", "opencode_permits", "top"], **streams) as top:
        while b"has been paused" not in seen:
            seen += os.read(ours, 4096)
        os.write(ours, b"q")
        assert (top.wait(20), termios.tcgetattr(theirs)) == (0, settings)
    os.close(ours)
    os.close(theirs)
    assert (running.cli("resume").stdout, waiter.wait()) == ("Resumed.\n", 0)


def test_top_fits_80_by_24_and_shows_labels_as_text(running):
    client = running.connect()
    client.hold("lapses", "other", ttlMs=1)
    client.hold("a", "builds", 2, label=HOSTILE)
    for n in range(40):
        client.ask(n, "builds", 2, weight=2)
    frame = running.cli("top", env={"COLUMNS": "80", "LINES": "24"}).stdout
    lines = frame.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert all(line.isprintable() for line in lines + running.cli("status").stdout.splitlines())
    for text in ("[#####.....]", "1 of 2", "[red]x[/red] \\x1b]0;", "TTL passed", "more"):
        assert text in frame


def test_limit_reset_and_revoke(running):
    client = running.connect()
    key = client.hold("a")["key"]
    second, third = client.ask("b"), client.ask("c")
    running.cli("limit", "p", 2)
    assert "result" in client.answer(second)
    running.cli("revoke", key)
    assert "result" in client.answer(third)
    running.cli("limit", "p", "--reset")
    assert "p: 2 of 1 in use" in running.cli("status").stdout
    assert "no lease or waiter has that key" in running.cli("revoke", key, check=False).stderr
    assert "Nothing uses that pool" in running.cli("limit", "typo", 1).stderr


def test_a_limit_that_cannot_be_stored_names_the_cause_and_changes_nothing(running):
    running.cli("limit", "p", 1)
    # As on a full disk, the file can be created and not written.
    running.process.rlimit(resource.RLIMIT_FSIZE, (0, 0))
    said = running.cli("limit", "p", 2, check=False).stderr
    assert f"cannot write {running.home / 'overrides.json'} (File too large)" in said
    assert running.listing()["pools"][0]["limit"] == 1
    assert json.loads((running.home / "overrides.json").read_text())["limits"] == {"p": 1}


def test_rpc_prints_the_answer_or_the_error(sidecar):
    assert json.loads(sidecar.cli("rpc", "lease.renew", '{"ids": ["a"]}').stdout) == {"lost": ["a"]}
    assert "(code -32601)" in sidecar.cli("rpc", "nothing", check=False).stderr
    assert "not JSON" in sidecar.cli("rpc", "lease.renew", "{ids}", check=False).stderr


def test_a_state_file_that_cannot_be_read_is_named(sidecar):
    (file := sidecar.home / "temporary.json").mkdir(parents=True)
    assert f"cannot read {file} (Is a directory)" in sidecar.cli("status", check=False).stderr
