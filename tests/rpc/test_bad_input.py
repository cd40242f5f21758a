"""Strangers and malformed messages. A bystander's lease must outlast each of them."""

import json
import socket
from contextlib import suppress

import pytest
from websockets.client import ClientProtocol
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.uri import parse_uri

from opencode_permits._rpc import bounds
from tests.harness.patched import patch_command
from tests.harness.sidecar import Sidecar
from tests.harness.wait import until

POOL = {"name": "p", "limit": 1}
RENEW = {"jsonrpc": "2.0", "method": "lease.renew", "params": {"ids": []}}
INVALID = (None, -32600)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    sidecar = Sidecar(tmp_path_factory.mktemp("guarded"))
    sidecar.start()
    sidecar.connect().hold("bystander", "other", ttlMs=600_000)
    yield sidecar
    sidecar.close()


@pytest.fixture
def client(guarded):
    client = guarded.connect()
    yield client
    client.close()
    assert guarded.await_counts(leases=1, waiting=0)["leases"][0]["id"] == "bystander"


def exchange(client, frame):
    """(id, error code) for each answer to `frame`. None if it has no answer."""
    client.socket.send(frame if isinstance(frame, str | bytes) else json.dumps(frame))
    try:
        answer = json.loads(client.socket.recv(0.5 if "notification" in str(frame) else 20))
    except TimeoutError:
        return None

    def summary(one):
        assert one["jsonrpc"] == "2.0"
        return one["id"], one.get("error", {}).get("code")

    return [summary(one) for one in answer] if isinstance(answer, list) else summary(answer)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Authorization": "Bearer TOKEN", "Origin": "http://localhost"}, 403),
        ({"Authorization": "Bearer TOKEN", "Origin": "null"}, 403),
    ],
)
def test_strangers_are_refused(guarded, headers, status):
    endpoint = guarded.endpoint
    headers = {name: value.replace("TOKEN", endpoint["token"]) for name, value in headers.items()}
    with pytest.raises(InvalidStatus) as refusal:
        connect(endpoint["url"], additional_headers=headers, proxy=None).__enter__()
    assert refusal.value.response.status_code == status


def test_only_the_user_can_read_the_token(guarded):
    assert (guarded.home / "sidecar.json").stat().st_mode & 0o777 == 0o600
    assert guarded.endpoint["url"].startswith("ws://127.0.0.1:")


# The cases of section 7 of the JSON-RPC 2.0 specification, with our methods for its own.
@pytest.mark.parametrize(
    ("frame", "answers"),
    [
        (RENEW | {"id": 3}, (3, None)),
        (RENEW | {"id": None}, (None, None)),
        (RENEW | {"params": {"ids": ["notification"]}}, None),
        ({"jsonrpc": "2.0", "method": "unknown notification"}, None),
        ({"jsonrpc": "2.0", "method": "foobar", "id": "1"}, ("1", -32601)),
        ('{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]', (None, -32700)),
        ({"jsonrpc": "2.0", "method": 1, "params": "bar"}, INVALID),
        (
            '[{"jsonrpc": "2.0", "method": "sum", "id": "1"}, {"jsonrpc": "2.0", "method"]',
            (None, -32700),
        ),
        ([], INVALID),
        ([1], [INVALID]),
        ([1, 2, 3], [INVALID] * 3),
        (
            [RENEW | {"id": "1"}, RENEW, {"foo": "boo"}, RENEW | {"method": "foo.get", "id": "5"}],
            [("1", None), INVALID, ("5", -32601)],
        ),
        ([RENEW, {"jsonrpc": "2.0", "method": "notification", "params": [7]}], None),
    ],
)
def test_the_specifications_examples(client, frame, answers):
    assert exchange(client, frame) == answers


@pytest.mark.parametrize(
    ("frame", "answer"),
    [
        pytest.param("[" * 100_000, (None, -32700), id="nesting"),
        pytest.param([RENEW] * (bounds.BATCH_SIZE + 1), INVALID, id="batch size"),
        (b"\xff\xfe", (None, -32700)),
        ('{"jsonrpc": "2.0", "method": "lease.list", "id": NaN}', (None, -32700)),
        ('{"jsonrpc": "2.0", "method": "lease.list", "id": 1e999}', INVALID),
        (RENEW | {"id": True}, INVALID),
        (RENEW | {"id": 1, "params": [[]]}, (1, -32602)),
    ],
)
def test_malformed_frames(client, frame, answer):
    assert exchange(client, frame) == answer


@pytest.mark.parametrize(
    ("params", "path"),
    [
        ({"pools": [POOL | {"limit": -1}]}, "pools.0.limit"),
        ({"pools": [POOL | {"limit": True}]}, "pools.0.limit"),
        ({"pools": [POOL | {"weight": 0}]}, "pools.0.weight"),
        ({"pools": [POOL | {"name": "x" * 257}]}, "pools.0.name"),
        ({"pools": [POOL | {"name": "step:mine"}]}, "pools.0.name"),
        ({"pools": [POOL, POOL]}, "name each pool once"),
        ({"pools": []}, "pools"),
        ({"pools": [POOL], "ttl": 5}, "ttl"),
        ({"pools": [POOL], "ttlMs": 10**400}, "ttlMs"),
        ({"pools": [POOL], "id": None}, "id"),
    ],
)
def test_bad_params_are_named(client, params, path):
    error = client.answer(client.send("lease.acquire", **{"id": "a"} | params))["error"]
    assert error["code"] == -32602
    assert path in error["message"]


def test_an_oversized_frame_closes_the_connection_and_says_why(client):
    with pytest.raises(ConnectionClosed) as closed:  # noqa: PT012 (either line may notice)
        client.socket.send(" " * (bounds.FRAME_BYTES + 1))
        client.socket.recv(20)
    assert closed.value.rcvd.code == 1009


@pytest.mark.slow
def test_a_connection_has_a_bounded_number_of_ids(client):
    for id in range(bounds.IDS_PER_CONNECTION):
        client.send("lease.acquire", id=id, pools=[POOL], ttlMs=600_000)
    assert client.answer(client.ask("one too many"))["error"]["code"] == -32004


@pytest.mark.slow
def test_connections_are_bounded(running):
    for _ in range(bounds.CONNECTIONS):
        last = running.connect()
    last.call("lease.list")
    with pytest.raises(InvalidStatus) as refusal:
        running.connect()
    assert refusal.value.response.status_code == 503


def test_a_client_that_never_reads_is_cut_off_while_others_are_served(guarded, client):
    uri = parse_uri(guarded.endpoint["url"])
    protocol = ClientProtocol(uri)
    upgrade = protocol.connect()
    upgrade.headers["Authorization"] = f"Bearer {guarded.endpoint['token']}"
    protocol.send_request(upgrade)
    with socket.create_connection((uri.host, uri.port)) as deaf:
        deaf.sendall(b"".join(protocol.data_to_send()))
        protocol.receive_data(deaf.recv(4096))
        hold = {"id": "deaf", "pools": [POOL], "ttlMs": 600_000}
        protocol.send_text(json.dumps(RENEW | {"method": "lease.acquire", "params": hold}).encode())
        deaf.sendall(b"".join(protocol.data_to_send()))
        guarded.await_counts(leases=2)
        waiting = client.ask("next")
        with suppress(ConnectionError):
            for _ in range(3 * bounds.UNREAD_BYTES >> 20):
                protocol.send_text(json.dumps(RENEW | {"id": "x" * 2**20}).encode())
                deaf.sendall(b"".join(protocol.data_to_send()))
        assert "result" in client.answer(waiting)


def test_an_unexpected_exception_is_logged_and_not_sent(own_sidecar):
    fault = "import opencode_permits._machine.turns as t; t.turn_limit = lambda *_: int('x')"
    patch_command(own_sidecar, fault)
    own_sidecar.start()
    client = own_sidecar.connect()
    error = client.answer(client.send("_process.limit", pool=None, memory=1))["error"]
    assert error == {"code": -32603, "message": "Internal error: see sidecar.log"}
    until(lambda: "ValueError" in str(own_sidecar.log()))
