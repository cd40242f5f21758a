"""Where `auto` must not make a command wait. Each case has a new project, and runs once a side."""

import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.harness.wait import until

from .lab import lab, peak_memory
from .machine import AUTO, LINES, begin, warm
from .real_work import CPP

BUDGET = {"auto": True, "machine": {"memory": "800MB"}}
COMMIT = "git -c user.name=b -c user.email=b@example.invalid commit -q --allow-empty -m Work"
TSC = Path(__file__).parents[1] / "node_modules/.bin/tsc"
LINT = f"{shutil.which('node')} {TSC} --noEmit --lib es5 one.ts"
TEST = f"{sys.executable} -m pytest -q test_one.py"


class Case:
    def __init__(self, it, server, *, limited):
        self.it, self._server, self._limited = it, server, limited

    def host(self, options=AUTO):
        line = self._server.line
        host = self.it.host(options if self._limited else None, line, self._server)
        (host.project / "one.ts").write_text("export const one: number = 1;\n")
        (host.project / "test_one.py").write_text("def test_one():\n    assert sum([1]) == 1\n")
        host.turn(self.it.model.script([line.shell("true")]))
        return host

    def time(self, host, *commands):
        prompt = self.it.model.script([host.shell(f"{c} && echo it passed") for c in commands])
        began = time.monotonic()
        host.begin(prompt).result()
        results = self.it.model.results(prompt)
        assert all("it passed" in result for result in results), results
        return time.monotonic() - began

    def scripts(self, host, prefix, count, text):
        for n in range(count):
            (host.project / f"{prefix}{n}.sh").write_text(text)
        return [f"sh {prefix}{n}.sh" for n in range(count)]

    def builds(self, host, ending=""):
        """Two that would take minutes, and have begun. They stop when a file `stop` appears."""
        (host.project / "a.cpp").write_text(CPP)
        recipe = "\t@touch began; test ! -e stop && g++ -O2 -c a.cpp -o /dev/null"
        (host.project / "Makefile").write_text(
            f"all: $(shell seq 200)\n$(shell seq 200):\n{recipe}\n"
        )
        turn = begin(self.it, host, [f"make -j2 >/dev/null 2>&1 {ending}"] * 2, timeout=600_000)
        until((host.project / "began").exists)
        time.sleep(3)
        return turn


def _stop(host, turn):
    (host.project / "stop").touch()
    turn.result()
    time.sleep(2)


def _beside_builds(case):
    turn = case.builds(host := case.host())
    for name, command in ("one test file", TEST), ("a lint", LINT), ("a commit", COMMIT):
        yield f"beside two builds, {name}", case.time(host, command)
    _stop(host, turn)


def _beside_background_builds(case):
    host, urgent = case.host(), case.host(AUTO | {"priority": "high"})
    turn = case.builds(host, "&")
    yield "beside two in the background, a commit", case.time(host, COMMIT)
    yield "beside two in the background, an urgent lint", case.time(urgent, LINT)
    _stop(host, turn)


def _under_the_reserve(case):
    reserve = f"{psutil.virtual_memory().available // 10**6 + 500}MB"
    host = case.host(AUTO | {"machine": {"reserve": reserve}})
    tiny = case.scripts(host, "tiny", 4, "true")
    yield "under the reserve, four tiny ones in turn", sum(case.time(host, each) for each in tiny)
    yield (
        "under the reserve, four that wait",
        case.time(host, *case.scripts(host, "w", 4, "sleep 3")),
    )


def _waiting(case):
    host, python = case.host(), f"{sys.executable} -S -c"
    spin = "import os, time; os.fork()\nwhile time.process_time() < 2: pass"
    case.time(host, f"{python} {shlex.quote(spin)}")
    sleepers = (f"{python} 'import time; time.sleep(3), {n}'" for n in range(12))
    yield "twelve inline waits after a busy one", case.time(host, *sleepers)
    yield "thirty new scripts", case.time(host, *case.scripts(host, "new", 30, "sleep 2"))


def _after_an_outlier(case):
    host, probe = case.host(BUDGET), case.it.probe
    case.time(host, probe.hog("outlier", 1400, 1))
    for run in "ab":
        took = case.time(host, *(probe.hog(f"{run}{n}", 150, 2) for n in range(4)))
    assert probe.peak("b") == 4
    yield "after an outlier, the second round of four", took


def _our_own_command(case):
    host, probe = case.host(BUDGET), case.it.probe
    turn = begin(case.it, host, [probe.hog("full", 800, 0, "held")])
    probe.await_started("full")
    time.sleep(2)
    for command in "status", "limit turn:machine 5":
        yield f"memory full, {command}", case.time(host, f"{case.it.sidecar.command} {command}")
    probe.let_go()
    turn.result()


CASES = _beside_builds, _beside_background_builds, _under_the_reserve, _waiting
CASES += _after_an_outlier, _our_own_command


def quick_work():
    for line in LINES:
        with lab() as ours, lab() as plain:
            sides = [
                Case(it, warm(it, options, line).server, limited=bool(options))
                for it, options in ((ours, AUTO), (plain, None))
            ]
            for n, case in enumerate(CASES):
                step = -1 if n % 2 else 1
                times = [dict(case(side)) for side in sides[::step]][::step]
                for name, (a, b) in ((name, [each[name] for each in times]) for name in times[0]):
                    verdict = "" if a <= 1.25 * b + 1 else " MISSED"
                    yield f"{line.line}, {name}: {a:.1f} s against {b:.1f} s{verdict}"


def formatters():
    """Six edits that each start a formatter of 250 MB, in a budget of 800."""
    for line in LINES:
        with lab() as it:
            host = it.host(BUDGET, line, **it.probe.formatter(250, 2)).start()
            for run in "ab":
                edits = [line.write(it.probe.folder / f"{run}{n}.hog") for n in range(6)]
                with peak_memory([host]) as memory:
                    host.turn(it.model.script(edits))
                yield f"{line.line}: {it.probe.peak(run)} at once, {memory.peak / 1e6:,.0f} MB"


def searches():
    """Six `grep` calls that each take seconds of every core."""
    assert shutil.which("rg"), "this needs ripgrep on PATH"
    for line in LINES:
        with lab() as it:
            host = warm(it, AUTO, line)
            text = "".join(f"wörd{n} " for n in range(400_000))
            for n in range(8):
                (host.project / f"{n}.txt").write_text(text)
            for _ in range(2):
                calls = [("grep", {"pattern": rf"\b\w{{{n}}}\b"}) for n in range(20, 26)]
                turn, most, began = host.begin(it.model.script(calls)), 0, time.monotonic()
                while not turn.done():
                    pgrep = ["pgrep", "-cx", "rg", "-P", str(host.server.process.pid)]
                    most = max(
                        most, int(subprocess.run(pgrep, capture_output=True, check=False).stdout)
                    )
                    time.sleep(0.2)
                yield f"{line.line}: {most} at once, {time.monotonic() - began:.1f} s"
