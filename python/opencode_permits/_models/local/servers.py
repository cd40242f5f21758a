"""Asks a local model server what it is, what it has loaded, and for how many requests.

Asking must never make a server load a model. llama-swap loads any model that a request names, and
queues that request like any other. So a model is named only to a server that has said that it runs
it, and to llama-swap only while no request for another model can be ahead in that queue.
"""

import json
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple
from urllib.error import URLError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, build_opener

from ..._errors import PermitsError, ServerBusyError, ServerDownError, UnknownServerError
from .loaded import Capacity, Kind, Loaded

_TIMEOUT = 2.0
_MAX_REPLY = 4 << 20
_LM_STUDIO_DEFAULT_SLOTS = 4
# Some proxies give every name on the internet an address from here.
_FAKE_IPS = ip_network("198.18.0.0/15")
# What a page that is missing, or is another server's, makes a reader raise.
_NOT_ITS_PAGE = (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError)


class _NoRedirects(HTTPRedirectHandler):
    """A redirect could lead away from the address that we have checked."""

    def redirect_request(self, *_: object) -> None:
        return None


class _Question(NamedTuple):
    root: str
    model: str | None
    before: Loaded | None
    alone: bool
    answered: bool

    def open(self, path: str) -> Any:
        # Model servers are local: a proxy from the environment would not find them.
        return build_opener(ProxyHandler({}), _NoRedirects).open(self.root + path, timeout=_TIMEOUT)

    def get(self, path: str) -> Any:
        with self.open(path) as reply:
            return json.loads(reply.read(_MAX_REPLY))


def discover(
    base_url: str | None,
    model: str | None,
    local_only: bool = False,
    *,
    before: Loaded | None = None,
    alone: bool = False,
    answered: bool = False,
) -> Loaded:
    """Blocks. With no `model`, takes whichever is loaded. Raises PermitsError with the reason.

    `before` is the last answer. `alone` promises that no request for another model is at the
    server, or is sent meanwhile. `answered` says that the server has just answered for this one.
    """
    question = _Question(_root_of(base_url, local_only), model, before, alone, answered)
    reasons = []
    for kind in sorted(_READERS, key=lambda kind: not before or kind is not before.kind):
        try:
            return _READERS[kind](question)
        except _NOT_ITS_PAGE as error:
            if isinstance(error, URLError) and isinstance(error.reason, ConnectionError):
                raise ServerDownError(f"{question.root}: {error.reason}") from None
            is_network = isinstance(error, OSError | HTTPException)
            reasons.append(str(error) if is_network else "unexpected reply")
            if isinstance(error, TimeoutError):
                # Its other pages would be as slow.
                raise ServerBusyError(f"{question.root}: {error}") from None
    reason = "; ".join(dict.fromkeys(reasons))
    raise UnknownServerError(f"{question.root} is no server that we know: {reason}")


def is_local(host: str) -> bool:
    """Blocks, to look the name up."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    addresses = [ip_address(address[0]) for *_, address in found]
    return not any(address.is_global or address in _FAKE_IPS for address in addresses)


def _root_of(base_url: str | None, local_only: bool) -> str:
    try:
        url = urlsplit(base_url or "")
    except ValueError:
        raise PermitsError("the provider's URL is not valid") from None
    if url.scheme not in ("http", "https"):
        raise PermitsError("the provider has no http URL")
    if local_only and not is_local(url.hostname or ""):
        raise PermitsError("the provider is not on a loopback or private address")
    host = url.netloc.rpartition("@")[2]  # the reason is logged, so it must hold no password
    return f"{url.scheme}://{host}{re.sub(r'(/api/v[01]|/v1)?/*$', '', url.path, count=1)}"


def _llama_cpp(question: _Question) -> Loaded:
    props = question.get("/props")
    if props.get("role") != "router":
        return Loaded(_capacity(props))
    entries = question.get("/models")["data"]
    # A model that sleeps wakes with the same size, and is not woken by being asked for it.
    running = [e["id"] for e in entries if e["status"]["value"] in ("loaded", "sleeping")]
    aliased = [e["id"] for e in entries if question.model in e.get("aliases", ())]
    loaded = _listed(Kind.LLAMA_CPP, aliased[0] if aliased else question.model, running)
    if loaded.is_absent:
        return loaded
    query = urlencode({"model": loaded.model, "autoload": "false"})
    return loaded._replace(capacity=_capacity(question.get(f"/props?{query}")))


def _llama_swap(question: _Question) -> Loaded:
    states = {entry["model"]: entry["state"] for entry in question.get("/running")["running"]}
    ready = [name for name, state in states.items() if state == "ready"]
    name = question.model if question.model in (*states, None) else _swap_id(question, ready)
    loaded, before = _listed(Kind.LLAMA_SWAP, name, ready), question.before
    if loaded.is_absent:
        return loaded
    if before and before.capacity and before.model == loaded.model:
        return loaded._replace(capacity=before.capacity)
    if question.alone and len(ready) == len(states):
        with suppress(*_NOT_ITS_PAGE):  # it can run other servers than llama.cpp
            props = question.get(f"/upstream/{quote(loaded.model)}/props")
            return loaded._replace(capacity=_capacity(props))
    return loaded


def _swap_id(question: _Question, ready: list[str]) -> str | None:
    """The model that a name stands for. Older releases do not list aliases."""
    with suppress(*_NOT_ITS_PAGE):
        for entry in question.get("/v1/models")["data"]:
            about = entry.get("meta", {}).get("llamaswap", {})
            if entry["id"] == question.model and "peerID" in about:
                raise PermitsError("llama-swap passes this model on to another provider")
            if question.model in about.get("aliases", ()):
                return str(entry["id"])
    if question.answered and question.alone and len(ready) == 1:
        return ready[0]
    return question.before.model if question.before else question.model


def _lm_studio(question: _Question) -> Loaded:
    instances = [
        (entry.get("key"), instance.get("id", entry.get("key")), instance["config"])
        for entry in question.get("/api/v1/models")["models"]
        if entry.get("type") != "embedding"
        for instance in entry["loaded_instances"]
    ]
    configs = {id: config for _, id, config in instances}
    of_the_key = [id for key, id, _ in instances if key == question.model]
    name = of_the_key[0] if of_the_key and question.model not in configs else question.model
    loaded = _listed(Kind.LM_STUDIO, name, list(configs))
    if loaded.is_absent:
        return loaded
    config = configs[loaded.model]
    slots = config.get("parallel") or _LM_STUDIO_DEFAULT_SLOTS
    return loaded._replace(capacity=_checked(config["context_length"], slots))


def _ollama(question: _Question) -> Loaded:
    def plain(name: str) -> str:
        return name.lower().removesuffix(":latest")

    entries = {plain(entry["name"]): entry for entry in question.get("/api/ps")["models"]}
    name = question.model and plain(question.model)
    if name and name.endswith((":cloud", "-cloud")):
        raise PermitsError("Ollama passes this model on to its cloud")
    loaded = _listed(Kind.OLLAMA, name, list(entries))
    return loaded._replace(cuts_at=int(entries.get(loaded.model, {}).get("context_length", 0)))


def _mlx(question: _Question) -> Loaded:
    """It has no page of its own, but few others are Python's plain server and open to any site."""
    with question.open("/health") as reply:
        is_python = reply.headers["Server"].startswith("BaseHTTP/")
        if not is_python or reply.headers["Access-Control-Allow-Methods"] != "*":
            raise ValueError
    return Loaded(None, Kind.MLX, question.model or "")


_READERS: dict[Kind, Callable[[_Question], Loaded]] = {
    Kind.LLAMA_CPP: _llama_cpp,
    Kind.LM_STUDIO: _lm_studio,
    Kind.LLAMA_SWAP: _llama_swap,
    Kind.OLLAMA: _ollama,
    Kind.MLX: _mlx,
}


def _listed(kind: Kind, model: str | None, running: list[str]) -> Loaded:
    return Loaded(None, kind, model or next(iter(running), ""), frozenset(running))


def _capacity(props: Any) -> Capacity | None:
    return _checked(props["default_generation_settings"]["n_ctx"], props["total_slots"])


def _checked(tokens: Any, slots: Any) -> Capacity | None:
    is_valid = all(type(number) is int and number > 0 for number in (tokens, slots))
    return Capacity(tokens, slots) if is_valid else None
