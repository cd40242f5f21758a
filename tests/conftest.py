import fcntl
import os
import signal

import pytest
from filelock import FileLock

from tests.harness.model import ScriptedModel
from tests.harness.probe import Probe
from tests.harness.sidecar import Sidecar


def pytest_configure():
    """A shell's background jobs ignore Ctrl-C, and what the tests start would inherit that."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def share_of_the_machine(request, tmp_path_factory):
    """A test marked `alone` fills every core, and would starve one beside it past its TTLs."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    alone = request.node.get_closest_marker("alone")
    with (folder / "machine.lock").open("a") as machine:
        with FileLock(folder / "line.lock"):  # or a run of shared tests could keep it waiting
            fcntl.flock(machine, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


@pytest.fixture(autouse=True, scope="session")
def no_real_state_folder(tmp_path_factory):
    """A link that a failed test leaves behind starts a sidecar where the environment then says."""
    stray = Sidecar(tmp_path_factory.mktemp("stray"))
    os.environ["OPENCODE_PERMITS_HOME"] = str(stray.home)
    yield
    stray.close()


@pytest.fixture
def own_sidecar(tmp_path):
    """A state folder in which no sidecar has been started yet."""
    sidecar = Sidecar(tmp_path)
    yield sidecar
    sidecar.close()


@pytest.fixture
def sidecar(own_sidecar):
    return own_sidecar


@pytest.fixture
def running(sidecar):
    sidecar.start()
    return sidecar


@pytest.fixture
def probe(tmp_path):
    probe = Probe(tmp_path / "probe")
    yield probe
    probe.let_go()


@pytest.fixture
def model():
    model = ScriptedModel()
    yield model
    model.close()
