import pytest

from tests.harness.model import ScriptedModel
from tests.harness.probe import Probe
from tests.harness.sidecar import Sidecar


@pytest.fixture
def sidecar(tmp_path):
    """A state folder in which no sidecar has been started yet."""
    sidecar = Sidecar(tmp_path)
    yield sidecar
    sidecar.close()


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
