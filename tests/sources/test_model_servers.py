"""Against replies shaped as the servers document them. e2e/test_llama_server.py asks a real one."""

import pytest

from opencode_permits import PermitsError
from opencode_permits._sources.model_servers import discover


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
    assert discover(model.url, "m") == discover(model.url + "/", None) == found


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
