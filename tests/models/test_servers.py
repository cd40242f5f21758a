"""Against replies shaped as the servers document them. e2e/test_llama_server.py asks a real one."""

import pytest

from opencode_permits import PermitsError
from opencode_permits._models.local import servers as model_servers
from opencode_permits._models.local.servers import discover, is_local


def lm_studio(*instances):
    embedding = {"type": "embedding", "key": "e", "loaded_instances": [{"id": "e", "config": {}}]}
    llm = {"type": "llm", "key": "m", "max_context_length": 262_144}
    return {"/api/v1/models": {"models": [embedding, llm | {"loaded_instances": list(instances)}]}}


@pytest.mark.parametrize(
    ("pages", "found"),
    [
        ({"/props": {"default_generation_settings": {"n_ctx": 8192}, "total_slots": 2}}, (8192, 2)),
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
    assert discover(model.url, "m") == discover(model.url + "/", None) == (found, False)


@pytest.mark.parametrize(
    ("pages", "reason"),
    [
        ({}, "404"),
        (lm_studio(), "the model is not loaded"),
        ({"/props": [], "/api/v1/models": "text"}, "unexpected reply"),
        ({"/props": {"default_generation_settings": {"n_ctx": 0}, "total_slots": 1}}, "no model"),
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
    assert discover(model.url, "m:2") == ((512, 4), True)


def test_llama_swap_is_never_told_of_a_model_that_it_is_not_running(model):
    props = {"default_generation_settings": {"n_ctx": 8192}, "total_slots": 2}
    running = [{"model": "up", "state": "ready"}, {"model": "cold", "state": "stopping"}]
    model.pages = {"/running": {"running": running}, "/upstream/up/props": props}
    assert discover(model.url, "up") == ((8192, 2), False)
    with pytest.raises(PermitsError, match="not loaded"):
        discover(model.url, "cold")
    assert not [path for path in model.fetched if "cold" in path]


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
