"""Compilers and test runners in six worktrees, and a day's mix of things that mostly wait."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import mean, median

from tests.harness.binaries import opencode
from tests.harness.hosts import Server, free_port

from .estimates import judge_estimates
from .lab import guard_counts, lab, peak_memory
from .machine import AUTO, LINES, warm
from .ratios import in_pairs, pair_by_pair

TOOLS = f"{sys.executable} -m pytest -q -n 2", "make -j4", "cargo build --offline --release"
QUICK = (
    f"{sys.executable} -m pytest -q --collect-only test_sort.py",
    "g++ -fsyntax-only a.cpp",
    "git -c user.name=b -c user.email=b@example.invalid commit -q --allow-empty -m Work",
)
CASES = {
    "no plugin": None,
    "a pool of one": {"pools": {"all": {"concurrency": 1, "tools": ["shell", "bash"]}}},
    "auto": AUTO,
    "auto, second time": AUTO,
    "600MB": {"machine": {"memory": "600MB"}},
}
_TEST = """import pytest
@pytest.mark.parametrize("n", range(4))
def test_sorts(n):
    assert sorted(str(i * 7919 % 10007) for i in range(900_000))[0] == "0"
"""
CPP = """#include <map>
#include <string>
#include <vector>
int count(const std::vector<std::string>& words) {
  std::map<std::string, int> seen;
  for (auto& word : words) seen[word]++;
  return seen.size();
}
"""
_RUST = """#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct S{n}(pub String, pub [u8; {n}]);
pub fn f{n}(mut all: Vec<S{n}>) -> String {{ all.sort(); format!("{{all:?}}") }}
"""


def _repository(folder):
    files = {
        "test_sort.py": _TEST,
        "Makefile": "CXXFLAGS = -O2\nall: a.o b.o c.o d.o\n",
        "Cargo.toml": '[package]\nname = "work"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "".join(_RUST.format(n=n) for n in range(1, 13)),
        **{f"{name}.cpp": CPP for name in "abcd"},
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    identity = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Work"]):
        _git(folder, *command)


def _git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)


@contextmanager
def _six_agents(it, line, options):
    """Six hosts, each in a fresh worktree, and a function that has them all do their work.

    Each runs the three tools in turn, and each begins with another. The function returns how long
    each took. The server is new every time: opencode keeps every project that it has opened, and
    with dozens of them it spends enough on garbage collection to change the result.
    """
    rustup = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    server = Server(line, it.sidecar, {"RUSTUP_HOME": rustup, "PATH": os.environ["PATH"]})
    hosts, prompts = [it.host(options, line, server) for _ in range(6)], []

    def work():
        began = time.time()
        wait([host.begin(prompt) for host, prompt in zip(hosts, prompts, strict=True)])
        results = [result for prompt in prompts for result in it.model.results(prompt)]
        assert sum("it passed" in result for result in results) == len(hosts) * len(TOOLS)
        return [it.model.of(prompt)[-1].ended - began for prompt in prompts]

    with closing(server):
        for n, host in enumerate(hosts):
            shutil.rmtree(host.project)
            _git(it.folder / "repository", "worktree", "add", "--detach", host.project)
            host.configure(options)
            host.start().turn(it.model.script([host.shell("true")]))
            steps = [[host.shell(f"{TOOLS[(n + k) % 3]} && echo it passed")] for k in range(3)]
            prompts.append(it.model.script(*steps))
        yield hosts, work


def _total_time(it, line, options):
    with _six_agents(it, line, options) as (_, work):
        return max(work())


@contextmanager
def _lab_with_compilers(line):
    with lab() as it:
        _repository(it.folder / "repository")
        _total_time(it, line, None)  # reads the compilers into the disk's cache
        yield it


def real_work():
    for line in LINES:
        with _lab_with_compilers(line) as it:
            for name, options in CASES.items():
                with _six_agents(it, line, options) as (hosts, work), peak_memory(hosts) as memory:
                    working = ThreadPoolExecutor().submit(work)
                    quick, times = list(_quick_times(it, hosts[0], working)), working.result()
                yield (
                    f"{line.line}, {name}: peak {memory.peak / 1e6:,.0f} MB,"
                    f" {max(times):.1f} s, mean time to finish {mean(times):.1f} s;"
                    f" quick ones: median {median(quick):.1f} s, worst {max(quick):.1f} s"
                )
            yield f"{line.line}: {guard_counts(it)}"


def _quick_times(it, host, working):
    """Until `working` is done, a person's agent runs quick commands, a second apart."""
    for command in cycle(QUICK):
        if wait([working], timeout=1).done:
            return
        began = time.monotonic()
        host.turn(it.model.script([host.shell(command)]))
        yield time.monotonic() - began


def real_work_estimates(lines=LINES):
    """The second run of the case that is short of memory, since in the others nothing waits."""
    for line in lines:
        with lab() as it:
            _repository(it.folder / "repository")
            _total_time(it, line, CASES["600MB"])
            with _six_agents(it, line, CASES["600MB"]) as (_, work):
                working = ThreadPoolExecutor().submit(work)
                verdict = judge_estimates(it.sidecar, working)
                yield f"{line.line}, in {max(working.result()):.0f} s: {verdict}"


def no_harm():
    """The commands are unknown in the first pair, and known from then on."""
    for line in LINES:
        with _lab_with_compilers(line) as it:
            sides = (partial(_total_time, it, line, options) for options in (AUTO, None))
            ratio = pair_by_pair(in_pairs(*sides, 2), "1.1x")
            yield f"{line.line}, with no plugin: {ratio}; {guard_counts(it)}"


_SLOW_SERVER = """import http.server, sys, time
class Slow(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(5)
        self.send_response(200), self.end_headers(), self.wfile.write(b"data")
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Slow).serve_forever()
"""
_SCRIPTS = {
    "dev.py": _SLOW_SERVER,
    "watch.sh": "while [ ! -e stop ]; do find . -newer watch.sh | wc -l; sleep 0.5; done\n",
    "consume.sh": "until [ -e built ]; do sleep 0.1; done\n",
    "build.sh": f"{sys.executable} -c 'sorted(map(str, range(3_000_000)))' && touch built\n",
}


def _a_day(it, options, *servers):
    host, inner = (it.host(options, server.line, server) for server in servers)
    host.turn(it.model.script([host.shell("true")]))
    for name, text in _SCRIPTS.items():
        (host.project / name).write_text(text)
    port, nested = free_port(), it.model.script([host.shell("sh ../build.sh")])
    run = shlex.join([str(opencode(host.line)), "run", *host.run_flags, nested])
    home, folder = (shlex.quote(str(path)) for path in (inner.server.folder, inner.project))
    (inner.project.parent / "build.sh").write_text(_SCRIPTS["build.sh"])
    download = f"curl -sf --retry 5 --retry-connrefused 127.0.0.1:{port}"
    steps = [
        [
            f"{{ {sys.executable} dev.py {port} >/dev/null 2>&1 & echo $! > pid; }}",
            "{ sh watch.sh >/dev/null 2>&1 & }",
        ],
        [f"{download}/{n} -o {n}.bin" for n in range(10)],
        ["sh consume.sh", "sh build.sh"],
        [f"cd {folder} && HOME={home} {run} </dev/null"],
        ["touch stop && kill $(cat pid)"],
    ]
    prompt = it.model.script(*([host.shell(f"{c} && echo it passed") for c in s] for s in steps))
    began = time.monotonic()
    host.begin(prompt).result()
    assert sum("it passed" in result for result in it.model.results(prompt)) == 16
    assert (inner.project / "built").exists()
    return time.monotonic() - began


def days_mix():
    """Every command is unknown each time, which is the worst case."""
    for line in LINES:
        with lab() as it:
            servers = warm(it, None, line).server, Server(line, it.sidecar)
            sides = (partial(_a_day, it, options, *servers) for options in (AUTO, None))
            pairs = list(in_pairs(*sides, 5))[1:]  # the first makes the nested opencode's home
            yield f"{line.line}, with no plugin: {pair_by_pair(pairs, '1.1x')}; {guard_counts(it)}"
