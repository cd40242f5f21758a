import pytest

from tests.recovery.links import Driver


@pytest.fixture(params=["ts", "python"])
def start(request, sidecar):
    drivers = []

    def start(**settings):
        drivers.append(Driver(request.param, sidecar, **settings))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.close()
