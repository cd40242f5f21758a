"""Against replies shaped as the servers document them. tests/e2e asks real ones."""

import asyncio

import pytest

from opencode_permits import PermitsError
from opencode_permits._models.local import servers as model_servers
from opencode_permits._models.local.loaded import Kind
from opencode_permits._models.local.servers import discover, is_local
from tests.harness.simulation import Shim, on_a_loop

PROPS = {"default_generation_settings": {"n_ctx": 8192}, "total_slots": 2}


def lm_studio(*instances):
    embedding = {"type": "embedding", "key": "e", "loaded_instances": [{"id": "e", "config": {}}]}
    llm = {"type": "llm", "key": "m", "max_context_length": 262_144}
    return {"/api/v1/models": {"models": [embedding, llm | {"loaded_instances": list(instances)}]}}


@pytest.mark.parametrize(
    ("pages", "found"),
    [
        ({"/props": PROPS}, (8192, 2)),
        ({"/props": PROPS | {"total_slots": 0}}, None),
        (lm_studio(), None),
        (lm_studio({"id": "m", "config": {"context_length": 4096, "parallel": 3}}), (4096, 3)),
        (lm_studio({"id": "m:2", "config": {"context_length": 4096}}), (4096, 4)),
        # It answers an unknown path with status 200.
        (
            {"/props": {"error": "Unexpected endpoint"}}
            | lm_studio({"config": {"context_length": 9}}),
            (9, 4),
        ),
    ],
)
def test_the_loaded_context_and_slots(model, pages, found):
    model.pages = pages
    assert discover(model.url, "m").capacity == discover(model.url + "/", None).capacity == found


@pytest.mark.parametrize("path", ["/api/v0", "/api/v1/", ""])
def test_lm_studio_is_found_under_each_of_its_base_urls(model, path):
    model.pages = lm_studio({"id": "m", "config": {"context_length": 4096}})
    assert discover(model.url.removesuffix("/v1") + path, "m").capacity == (4096, 4)


def test_a_routers_model_has_its_size_while_it_sleeps_and_none_while_it_is_unloaded(model):
    states = {"asleep": "sleeping", "cold": "unloaded"}
    model.pages = {
        "/props": {"role": "router", **PROPS},
        "/models": {"data": [{"id": k, "status": {"value": v}} for k, v in states.items()]},
    }
    assert discover(model.url, "asleep").capacity == (8192, 2)
    assert discover(model.url, "cold").is_absent
    assert not [path for path in model.fetched if "cold" in path]


def test_ollama_tells_where_it_cuts_and_its_cloud_is_no_local_model(model):
    model.pages = {"/api/ps": {"models": [{"name": "M:latest", "context_length": 4096}]}}
    loaded = discover(model.url, "m")
    assert (loaded.kind, loaded.is_absent, loaded.cuts_at) == (Kind.OLLAMA, False, 4096)
    assert discover(model.url, "m:7b").is_absent
    with pytest.raises(PermitsError, match="cloud"):
        discover(model.url, "big:120b-cloud")


def test_mlx_is_told_from_other_servers_by_its_headers(model):
    model.pages = {"/health": {"status": "ok"}}
    with pytest.raises(PermitsError, match="no server that we know"):
        discover(model.url, "m")
    model.page_headers = {"Access-Control-Allow-Methods": "*"}
    assert discover(model.url, "m").kind is Kind.MLX


@pytest.mark.parametrize(
    ("pages", "reason"),
    [
        ({}, "404"),
        ({"/props": [], "/api/v1/models": "text"}, "unexpected reply"),
    ],
)
def test_it_says_why_it_cannot_tell(model, pages, reason):
    model.pages = pages
    with pytest.raises(PermitsError, match=reason):
        discover(model.url, "m")


def test_only_http_is_asked():
    with pytest.raises(PermitsError, match="no http URL"):
        discover("file:///tmp", "m")


def test_each_model_that_lm_studio_has_loaded_has_its_own_context(model):
    sizes = {"m": 4096, "m:2": 512}
    model.pages = lm_studio(*({"id": k, "config": {"context_length": n}} for k, n in sizes.items()))
    loaded = discover(model.url, "m:2")
    assert (loaded.capacity, loaded.one_of_several) == ((512, 4), True)


def llama_swap(*models, **states):
    running = [
        {"model": name, "state": state} for name, state in ({"up": "ready"} | states).items()
    ]
    listed = [{"id": name, "meta": {"llamaswap": about}} for name, about in models]
    pages = {"/running": {"running": running}, "/v1/models": {"data": listed}}
    return pages | {"/upstream/up/props": PROPS}


def test_llama_swap_is_told_of_a_model_only_when_that_cannot_cause_a_swap(model):
    model.pages = llama_swap(next="starting")
    assert discover(model.url, "up", alone=True).capacity is None
    model.pages = llama_swap()
    assert discover(model.url, "cold", alone=True).is_absent
    assert discover(model.url, "up").capacity is None
    assert not [path for path in model.fetched if "upstream" in path]
    first = discover(model.url, "up", alone=True)
    assert discover(model.url, "up", alone=True, before=first).capacity == (8192, 2)
    assert [path for path in model.fetched if "upstream" in path] == ["/upstream/up/props"]


def test_llama_swaps_aliases_are_known_from_its_list_or_else_from_an_answer(model):
    model.pages = llama_swap(("up", {"aliases": ["listed"]}), ("far", {"peerID": "x"}))
    assert discover(model.url, "listed", alone=True).capacity == (8192, 2)
    assert discover(model.url, "hidden", alone=True).is_absent
    found = discover(model.url, "hidden", alone=True, answered=True)
    assert discover(model.url, "hidden", before=found).capacity == (8192, 2)
    with pytest.raises(PermitsError, match="another provider"):
        discover(model.url, "far", alone=True, answered=True)


@on_a_loop
async def test_the_sidecar_names_no_model_to_llama_swap_while_another_is_asked_for(model):
    model.pages, shim = llama_swap(), Shim({"auto": True})
    await shim.request(["a"], model="cold", baseUrl=model.url)
    shim.request(["b"], model="up", baseUrl=model.url)
    while not shim.call("lease.list").waiting:  # noqa: ASYNC110 (a thread is asking)
        await asyncio.sleep(0.01)
    assert not [path for path in model.fetched if "upstream" in path]


@pytest.mark.parametrize(
    ("host", "local"),
    [
        *((host, True) for host in ("localhost", "::1", "10.1.2.3", "192.168.0.9", "100.64.0.1")),
        *((host, False) for host in ("8.8.8.8", "198.18.0.5", "2606:4700::1", "")),
    ],
)
def test_what_counts_as_local(host, local):
    assert is_local(host) == local


def test_a_server_that_is_not_local_is_not_asked_unless_the_user_named_it(model, monkeypatch):
    monkeypatch.setattr(model_servers, "is_local", lambda _: False)
    with pytest.raises(PermitsError, match="not on a loopback or private address"):
        discover(model.url, "m", local_only=True)
    assert model.fetched == []
