"""`run`, with plain commands. e2e/test_turns.py runs opencode under it."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.harness.freeze import freeze
from tests.harness.wait import until

VARIABLE = "OPENCODE_MAX_CONCURRENT_TURNS"


def configure(sidecar, options):
    config = {"plugin": [["opencode-permits", options]]}
    (sidecar.folder / "opencode.json").write_text(json.dumps(config))


def limit_named(sidecar, *flags, env=()):
    listing = sidecar.cli("run", *flags, "--", sidecar.command, "status", "--json", env=env).stdout
    return json.loads(listing)["pools"][0]["limit"]


def test_streams_and_status_pass_through(sidecar):
    script = 'cat; echo "$1" >&2; exit 7'
    done = sidecar.cli(
        "run", "--", "sh", "-c", script, "-", "--limit $x *", input="in", check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "in", "--limit $x *\n")
    sidecar.await_empty()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_command_and_ends_the_wrapper_alike(sidecar, probe, number):
    # The tests may have been started with this signal ignored, as under nohup.
    heeded = {"preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    wrapper = sidecar.spawn("run", "--", "sh", "-c", "echo up; exec sleep 100", **heeded)
    wrapper.stdout.readline()
    wrapper.send_signal(number)
    assert wrapper.wait(20) == -number
    sidecar.await_empty()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["typed", "sent"])
@pytest.mark.parametrize(("number", "key"), [(2, b"\x03"), (3, b"\x1c")], ids=["INT", "QUIT"])
def test_on_a_terminal_the_command_has_it_and_hears_a_signal_once(running, how, number, key):
    code = f"""import signal, sys
assert not signal.pthread_sigmask(signal.SIG_BLOCK, [{number}])
print("tty", sys.stdin.isatty(), flush=True)
print("heard", [bool(signal.sigtimedwait([{number}], wait)) for wait in (10, 0.3)])"""

    def take_the_terminal():
        os.login_tty(0)
        signal.signal(number, signal.SIG_DFL)  # The tests may have been started with it ignored.

    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    argv = "run", "--", sys.executable, "-c", code
    wrapper = running.spawn(*argv, preexec_fn=take_the_terminal, **streams)
    with open(ours, "r+b", buffering=0) as terminal:  # noqa: PTH123
        assert b"tty True" in terminal.readline()
        terminal.write(key) if how == "typed" else wrapper.send_signal(number)
        assert b"heard [True, False]" in terminal.readline()
        assert wrapper.wait(20) == 0
    os.close(theirs)


def test_the_command_inherits_the_signals_that_it_would_without_the_wrapper(running):
    def masks(*wrapper):
        argv = "nohup", *wrapper, "grep", "^Sig[BI]", "/proc/self/status"
        said = subprocess.check_output(argv, env=running.env, stdin=subprocess.DEVNULL, text=True)
        return [int(mask, 16) % 2**31 for mask in said.split()[1::2]]  # libc keeps the rest

    assert masks(running.command, "run", "--limit", "1", "--") == masks()


def test_a_waiter_is_told_its_place_and_ctrl_c_starts_nothing(running, probe):
    running.connect().hold("x", "builds", label="nightly \x1b[31mjob")
    wrapper = running.spawn("run", "--pool", "builds", "--", *probe.argv("never"))
    assert wrapper.stderr.readline() == (
        "opencode-permits: waiting, number 1 in line for builds (1 of 1),"
        " behind nightly \\x1b[31mjob. The limit is 1: the default.\n"
    )
    wrapper.send_signal(signal.SIGINT)
    assert (wrapper.wait(20), wrapper.stderr.read()) == (-signal.SIGINT, "")
    running.await_counts(1, 0)
    assert probe.started == []


def test_its_own_failures_have_their_own_statuses(running):
    running.connect().hold("x", "builds")
    (running.folder / "plain").touch()
    cases = {
        75: ("--pool", "builds", "--timeout", "100ms", "--", "true"),
        125: ("--pool", "a:b", "--", "true"),
        126: ("--", "./plain"),
        127: ("--", "no-such-command"),
    }
    assert [running.cli("run", *argv, check=False).returncode for argv in cases.values()] == list(
        cases
    )


@pytest.mark.slow
def test_a_flag_then_the_environment_then_the_config_then_memory(sidecar):
    configure(sidecar, {"turn": {"memory": "1000TiB"}})
    assert limit_named(sidecar) == 1
    configure(
        sidecar, {"turn": {"concurrency": 4}, "pools": {"b": {"concurrency": 9, "tools": ["x"]}}}
    )
    assert limit_named(sidecar) == 4
    assert limit_named(sidecar, env={VARIABLE: "5"}) == 5
    assert limit_named(sidecar, "--limit", 6, env={VARIABLE: "5"}) == 6
    assert limit_named(sidecar, "--pool", "b", env={VARIABLE: "5"}) == 9


@pytest.mark.parametrize("stalls", ["before it connects", "while it waits"])
@pytest.mark.slow
def test_the_timeout_holds_when_the_sidecar_stalls_and_is_no_wait_in_line(running, stalls):
    running.connect().hold("x", "builds")
    if stalls == "before it connects":
        freeze(running.process)
    timeout = 0 if stalls == "before it connects" else 3
    wrapper = running.spawn("run", "--pool", "builds", "--timeout", timeout, "true")
    if timeout:
        wrapper.stderr.readline()
        freeze(running.process)
    assert (wrapper.wait(20), "does not answer" in wrapper.stderr.read()) == (125, True)


def test_a_lease_that_is_revoked_before_its_grant_is_read_starts_nothing(running, probe):
    holder = running.connect()
    holder.hold("x", "builds")
    wrapper = running.spawn("run", "--pool", "builds", "--", *probe.argv("never"))
    key = running.await_counts(1, 1)["waiting"][0]["key"]
    freeze(psutil.Process(wrapper.pid))
    holder.call("lease.release", id="x")
    holder.call("lease.revoke", key=key)
    wrapper.send_signal(signal.SIGCONT)
    assert (wrapper.wait(20), probe.started) == (125, [])


def test_a_batch_file_gets_no_argument_that_cmd_would_act_on(sidecar):
    (sidecar.folder / "opencode.cmd").touch(0o755)
    done = sidecar.cli("run", "--", "./opencode.cmd", 'say "hi" & exit', check=False)
    assert (done.returncode, "cmd.exe" in done.stderr) == (125, True)


def test_a_bad_value_names_its_source(sidecar):
    def complaint(*flags, env=()):
        return sidecar.cli("run", *flags, "--", "true", env=env, check=False).stderr

    configure(sidecar, {"turn": {"concurrency": -1}})
    assert "opencode.json: turn.concurrency is -1" in complaint()
    assert f"{VARIABLE} is '2.5'" in complaint(env={VARIABLE: "2.5"})
    assert "'--limit': -1" in complaint("--limit", -1)


def test_a_killed_wrappers_command_stays_counted_until_it_ends(sidecar, probe):
    wrapper = sidecar.spawn("run", "--limit", 1, "--", *probe.argv("orphan", held=True))
    probe.await_started("orphan")
    second = sidecar.spawn("run", "--limit", 1, "--", *probe.argv("second"))
    sidecar.await_counts(1, 1)
    wrapper.kill()
    until(lambda: "wrapper gone" in sidecar.cli("status").stdout)
    probe.let_go()
    assert (second.wait(20), probe.peak()) == (0, 1)


@pytest.mark.slow
def test_nested_runs_use_their_parents_permit_one_at_a_time(sidecar, probe):
    run = f"{shlex.quote(str(sidecar.command))} run --limit 1 --"
    deep = f"{run} {run} {probe.command('deep', held=True)}"
    script = f"{deep} & {run} {probe.command('flat', held=True)} & wait"
    outer = sidecar.spawn("run", "--limit", 1, "--", "sh", "-c", script)
    probe.await_count(1)
    sidecar.await_counts(waiting=1)
    old = sidecar.endpoint
    sidecar.process.kill()
    until(lambda: sidecar.endpoint != old)
    probe.let_go()
    assert (outer.wait(30), len(probe.ended), probe.peak()) == (0, 2, 1)


@pytest.mark.slow
def test_a_child_that_outlives_its_parents_lease_is_counted_in_the_pool(sidecar, probe):
    inner = (
        f"{shlex.quote(str(sidecar.command))} run --pool p -- {probe.command('child', held=True)}"
    )
    outer = sidecar.spawn(
        "run", "--pool", "p", "--", "sh", "-c", f"{inner} & {probe.command('parent', held=True)}"
    )
    probe.await_started("child", "parent")
    other = sidecar.spawn(
        "run", "--pool", "p", "--", *probe.argv("other"), env={"OPENCODE_PERMITS_LEASE": "dead"}
    )
    sidecar.await_counts(2, 1)
    probe.let_go("parent")
    outer.wait(20)
    assert sidecar.await_counts(1, 1)["pools"][0]["name"] == "p"
    probe.let_go()
    other.wait(20)
    assert probe.times("start")["other"] > probe.times("end")["child"]


def test_a_waiting_wrapper_loads_nothing_heavy(running):
    running.connect().hold("x", "builds")
    wrapper = running.spawn("run", "--pool", "builds", "--", "true")
    wrapper.stderr.readline()
    loaded = " ".join(region.path for region in psutil.Process(wrapper.pid).memory_maps())
    assert not [name for name in ("pydantic", "asyncio", "tree_sitter", "regex") if name in loaded]
