"""Asks a local model server how much context it has loaded, and for how many requests.

Asking must never make a server load a model. llama-swap loads any model that a request names,
whatever else the request says. So a model is named only to a server that has said that it runs it.
"""

import json
import socket
from collections.abc import Callable
from http.client import HTTPException
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, build_opener

from ..._errors import NotLoadedError, PermitsError
from .loaded import Capacity, Loaded

_TIMEOUT = 2.0
_MAX_REPLY = 4 << 20
_LM_STUDIO_DEFAULT_SLOTS = 4
# Some proxies give every name on the internet an address from here.
_FAKE_IPS = ip_network("198.18.0.0/15")

Get = Callable[[str], Any]


class _NoRedirects(HTTPRedirectHandler):
    """A redirect could lead away from the address that we have checked."""

    def redirect_request(self, *_: object) -> None:
        return None


def discover(base_url: str | None, model: str | None, local_only: bool = False) -> Loaded:
    """Blocks. With no `model`, takes whichever is loaded. Raises PermitsError with the reason."""
    try:
        url = urlsplit(base_url or "")
    except ValueError:
        raise PermitsError("the provider's URL is not valid") from None
    if url.scheme not in ("http", "https"):
        raise PermitsError("the provider has no http URL")
    if local_only and not is_local(url.hostname or ""):
        raise PermitsError("the provider is not on a loopback or private address")
    host = url.netloc.rpartition("@")[2]  # the reason is logged, so it must hold no password
    root = f"{url.scheme}://{host}{url.path.rstrip('/').removesuffix('/v1')}"

    def get(path: str) -> Any:
        # Model servers are local: a proxy from the environment would not find them.
        opener = build_opener(ProxyHandler({}), _NoRedirects)
        with opener.open(root + path, timeout=_TIMEOUT) as reply:
            return json.loads(reply.read(_MAX_REPLY))

    reasons = []
    for name, ask in (("llama.cpp", _llama_cpp), ("LM Studio", _lm_studio), ("llama-swap", _swap)):
        try:
            loaded = ask(get, model)
            if all(type(number) is int and number > 0 for number in loaded.capacity):
                return loaded
            raise NotLoadedError("no model is loaded")
        except NotLoadedError as error:
            raise NotLoadedError(f"{root} as {name}: {error}") from None
        except (OSError, HTTPException) as error:
            reasons.append(f"as {name}: {error}")
        except (ValueError, LookupError, TypeError, AttributeError):
            reasons.append(f"as {name}: unexpected reply")
    raise PermitsError(f"{root} {'; '.join(reasons)}")


def is_local(host: str) -> bool:
    """Blocks, to look the name up."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    addresses = [ip_address(address[0]) for *_, address in found]
    return not any(address.is_global or address in _FAKE_IPS for address in addresses)


def _llama_cpp(get: Get, model: str | None) -> Loaded:
    props = get("/props")
    if props.get("role") != "router":
        return Loaded(_capacity(props))
    loaded = [entry for entry in get("/models")["data"] if entry["status"]["value"] == "loaded"]
    names = [e["id"] for e in loaded if model in (None, e["id"], *e.get("aliases", ()))]
    query = urlencode({"model": _first(names), "autoload": "false"})
    return Loaded(_capacity(get(f"/props?{query}")), one_of_several=len(loaded) > 1)


def _swap(get: Get, model: str | None) -> Loaded:
    ready = [entry["model"] for entry in get("/running")["running"] if entry["state"] == "ready"]
    name = quote(_first([name for name in ready if model in (None, name)]))
    return Loaded(_capacity(get(f"/upstream/{name}/props")), one_of_several=len(ready) > 1)


def _lm_studio(get: Get, model: str | None) -> Loaded:
    loaded = [
        (entry.get("key"), instance)
        for entry in get("/api/v1/models")["models"]
        if entry.get("type") != "embedding"
        for instance in entry["loaded_instances"]
    ]
    matches = [instance for _, instance in loaded if instance.get("id") == model]
    config = _first(matches + [each for key, each in loaded if model in (key, None)])["config"]
    slots = config.get("parallel") or _LM_STUDIO_DEFAULT_SLOTS
    return Loaded(Capacity(config["context_length"], slots), one_of_several=len(loaded) > 1)


def _capacity(props: Any) -> Capacity:
    return Capacity(props["default_generation_settings"]["n_ctx"], props["total_slots"])


def _first(matches: list[Any]) -> Any:
    if not matches:
        raise NotLoadedError("the model is not loaded")
    return matches[0]
