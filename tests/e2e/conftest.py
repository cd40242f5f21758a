"""opencode takes seconds to start, so tests share a server unless they ask for their own.

Each still gets a new project, and an empty state folder with no sidecar running.
"""

import shutil
from pathlib import Path

import pytest

from tests.harness.hosts import V1, V2, Server
from tests.harness.sidecar import Sidecar


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by the mark
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker("real_host")


@pytest.fixture(params=[V2, V1], ids=["v2", "v1"])
def line(request):
    """Runs the test on both hosts."""
    return request.param


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    folder, servers = tmp_path_factory.mktemp("shared"), {}
    yield folder, servers
    Sidecar(folder).close()


@pytest.fixture
def sidecar(shared, request, tmp_path):
    folder, servers = shared
    if request.node.get_closest_marker("own_state_folder"):
        folder, servers = tmp_path, {}
    sidecar = Sidecar(folder)
    yield sidecar
    sidecar.close(spare=[server.process.pid for server in servers.values() if server.process])
    shutil.rmtree(sidecar.home, ignore_errors=True)


@pytest.fixture
def prepare(shared, sidecar, model, request):
    """Makes a project. With `env`, even an empty one, it has a server of its own."""
    _, servers = shared
    hosts, failures = [], request.session.testsfailed

    def prepare(line, options, /, env=None, **config):
        if env is not None:
            server = Server(line, sidecar, env)
        else:
            server = servers[line] = servers.get(line) or Server(line, sidecar)
        hosts.append(line(server, sidecar, model.url, options, **config))
        return hosts[-1]

    yield prepare
    if request.session.testsfailed > failures:
        servers.clear()
    # When background work ends, it wakes its session. That can happen after the test is over.
    if model.starts_background_work:
        for host in hosts:
            if host.server in servers.values():
                del servers[host.server.line]
    # Work that was left running would be resent to the next test's sidecar.
    for host in hosts:
        if host.server in servers.values() and host.server.process:
            host.quieten()


@pytest.fixture
def start(prepare):
    return lambda line, options, **config: prepare(line, options, **config).start()
