"""Asks llama.cpp or LM Studio how much context it has loaded, and for how many requests."""

import json
from http.client import HTTPException
from typing import Any
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

from .._errors import PermitsError
from .._limits.loaded import Capacity

_TIMEOUT = 2.0
_MAX_REPLY = 4 << 20
_LM_STUDIO_DEFAULT_SLOTS = 4


def discover(base_url: str | None, model: str | None) -> Capacity:
    """Blocks. With no `model`, takes whichever is loaded. Raises PermitsError with the reason."""
    url = urlsplit(base_url or "")
    if url.scheme not in ("http", "https"):
        raise PermitsError("the provider has no http URL")
    host = url.netloc.rpartition("@")[2]  # the reason is logged, so it must hold no password
    root = f"{url.scheme}://{host}{url.path.rstrip('/').removesuffix('/v1')}"
    # llama.cpp's router would load a model to answer, unless told not to.
    query = "?" + urlencode({"model": model, "autoload": "false"}) if model else ""
    reasons = []
    for path, read in ((f"/props{query}", _llama_cpp), ("/api/v1/models", _lm_studio)):
        try:
            # Model servers are local: a proxy from the environment would not find them.
            with build_opener(ProxyHandler({})).open(root + path, timeout=_TIMEOUT) as reply:
                capacity = read(json.loads(reply.read(_MAX_REPLY)), model)
            if all(type(number) is int and number > 0 for number in capacity):
                return capacity
            reasons.append("no model is loaded")
        except (OSError, HTTPException, PermitsError) as error:
            reasons.append(str(error))
        except (ValueError, LookupError, TypeError, AttributeError):
            reasons.append("unexpected reply")
    raise PermitsError(f"{root} as llama.cpp: {reasons[0]}; as LM Studio: {reasons[1]}")


def _llama_cpp(props: Any, _model: str | None) -> Capacity:
    return Capacity(props["default_generation_settings"]["n_ctx"], props["total_slots"])


def _lm_studio(listing: Any, model: str | None) -> Capacity:
    loaded = [
        (entry.get("key"), instance)
        for entry in listing["models"]
        if entry.get("type") != "embedding"
        for instance in entry["loaded_instances"]
    ]
    matches = [instance for _, instance in loaded if instance.get("id") == model]
    matches += [instance for key, instance in loaded if model in (key, None)]
    if not matches:
        raise PermitsError("the model is not loaded")
    config = matches[0]["config"]
    return Capacity(config["context_length"], config.get("parallel") or _LM_STUDIO_DEFAULT_SLOTS)
