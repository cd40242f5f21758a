"""Turns raw options into `Options`, or into a message with each fault's path, value and fix."""

from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from .._errors import PermitsError
from .._text import printable
from .options import Options
from .shared import redacted_json

_SHAPES = {"model_type": "an object", "dict_type": "an object", "list_type": "a list"}


def validate(raw: object, source: str = "") -> Options:
    """Each fault starts with `source`, the name of the config that has it, if that is given."""
    try:
        return Options.model_validate(raw)
    except ValidationError as error:
        where = f"{source}: " if source else ""
        raise PermitsError("\n".join(where + _explain(each) for each in error.errors())) from None


def _explain(fault: ErrorDetails) -> str:
    keys = [str(key) for key in fault["loc"] if key != "[key]"]
    if fault["type"] == "extra_forbidden":
        known = _options_under(keys[:-1])
        guess = get_close_matches(keys[-1], known, n=1)
        fix = "no such option; " + (
            f'did you mean "{guess[0]}"?' if guess else f"use one of {', '.join(known)}"
        )
    elif fault["type"] == "value_error":
        fix = str(fault["ctx"]["error"])
    elif fault["type"] in _SHAPES:
        known = _options_under(keys)
        fix = f"use {_SHAPES[fault['type']]}" + (f" with {', '.join(known)}" if known else "")
    else:
        fix = fault["msg"]
    value = printable(redacted_json(fault["input"]), 60)
    if keys[:1] == ["shared"] and keys[1:] != ["namespace"]:
        value = "not valid"  # Even text that is not a URL may hold a password.
    return f"{printable('.'.join(keys)) or 'options'} is {value}: {fix}"


def _options_under(keys: list[str]) -> list[str]:
    schema = Options.model_json_schema()

    def resolve(node: dict[str, Any]) -> dict[str, Any]:
        node = node.get("anyOf", [node])[0]
        return dict(schema["$defs"][node["$ref"].split("/")[-1]]) if "$ref" in node else node

    node = schema
    for key in keys:
        named = node.get("patternProperties")
        node = resolve(next(iter(named.values())) if named else node["properties"][key])
    return list(node.get("properties", ()))


def cautions(options: Options) -> list[str]:
    """What is valid, but probably not what was meant."""
    if options.precache is None:
        return []
    block = options.precache.max_bytes // 3  # about what source and paths come to
    return [
        f"precache may add {block} tokens to every request, over a quarter of"
        f" models.{key}.tokens ({entry.tokens}); lower precache.maxBytes"
        for key, entry in options.models.items()
        if entry.tokens != "auto" and 0 < entry.tokens < 4 * block
    ]
