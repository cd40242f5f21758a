import pytest

from tests.recovery.links import Driver


@pytest.fixture(params=["ts", "python"])
def start(request, sidecar):
    if "scripted" in request.fixturenames:
        # Fixtures close in reverse. A link that outlived this one would start a real sidecar.
        request.getfixturevalue("scripted")
    drivers = []

    def start(**settings):
        drivers.append(Driver(request.param, sidecar, **settings))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.close()
