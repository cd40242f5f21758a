"""Real processes, found and measured."""

import os
import subprocess
from uuid import uuid4

import psutil
import pytest

from opencode_permits._machine.system.checkouts import repository_of
from opencode_permits._machine.system.processes import Trees
from tests.harness.wait import until


@pytest.fixture
def launch(sidecar):
    """Starts a line under a lease, and gives the function that measures it."""

    def launch(line):
        id, trees = str(uuid4()), Trees()
        subprocess.Popen(["sh", "-c", line], env=sidecar.env | {"OPENCODE_PERMITS_LEASE": id})
        return lambda: next((tree for tree in trees.measure() if tree.leases == (id,)), None)

    return launch


def megabytes(tree):
    return tree.use.memory / 1e6 if tree else 0


def test_pages_that_workers_share_count_once(launch, probe):
    measure = launch(probe.hog("a", 200, 100, "forks"))
    until(lambda: (tree := measure()) and len(psutil.Process(tree.pid).children(True)) >= 4)
    until(lambda: 200 < megabytes(measure()) < 230, what=measure)


def test_a_job_is_followed_past_its_shell_and_without_its_variables(launch, probe):
    measure = launch(
        f"({probe.hog('a', 100, 0, 'held')} &); env -i {probe.hog('b', 50, 0, 'held')}; :"
    )
    until(lambda: 150 < megabytes(measure()) < 180, what=measure)
    assert not measure().shares_home
    probe.let_go("b")
    until(lambda: 100 < megabytes(measure()) < 120, what=measure)
    probe.let_go()
    until(lambda: measure() is None)


def test_cores_are_those_wanted_and_not_those_got(launch, probe):
    core = min(os.sched_getaffinity(0))
    spin = f"taskset -c {core} nice {probe.hog('a', 1, 100, 'spins')}"
    measure = launch(f"{spin} & {spin} & {spin}; :")
    until(lambda: (tree := measure()) and tree.use.cores == 3, what=measure)


def test_worktrees_and_subfolders_are_one_repository(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
        subprocess.run(["git", *identity, "-C", tmp_path / "main é", *words], check=True)

    (tmp_path / "main é/sub").mkdir(parents=True)
    git("init", "-q")
    git("commit", "-qm", "first", "--allow-empty")
    git("worktree", "add", "-q", "../other")
    found = {repository_of(str(tmp_path / name)) for name in ("main é", "main é/sub", "other")}
    assert found == {str(tmp_path / "main é")}
    assert repository_of(str(tmp_path / "gone")) == str(tmp_path / "gone")
