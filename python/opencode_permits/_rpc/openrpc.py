"""Describes the methods from their pydantic models, for scripts/generate.py to write down."""

import json
import zlib
from inspect import getdoc
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from .._version import VERSION
from . import notifications
from .methods import METHODS

_SHIM_CALLS = ("_host.", "lease.release", "lease.renew")


def openrpc() -> dict[str, Any]:
    """The public methods, as `rpc.discover` answers."""
    public = {name: method for name, method in METHODS.items() if not name.startswith("_")}
    models = [model for method in public.values() for model in (method.params, method.answer)]
    schemas = _schemas(models, "#/components/schemas/")
    described = []
    for name, method in public.items():
        fields = schemas[method.params.__name__]
        params = [
            {"name": key, "required": key in fields.get("required", ()), "schema": schema}
            for key, schema in fields["properties"].items()
        ]
        params.sort(key=lambda param: not param["required"])  # OpenRPC asks for this order.
        answer = {"$ref": f"#/components/schemas/{method.answer.__name__}"}
        described.append(
            {
                "name": name,
                "description": getdoc(method.handler),
                "paramStructure": "by-name",
                "params": params,
                "result": {"name": "result", "schema": answer},
                "errors": [{"code": code.value, "message": code.name} for code in method.errors],
            }
        )
    return {
        "openrpc": "1.3.2",
        "info": {"title": "opencode-permits", "version": VERSION},
        "methods": described,
        "components": {"schemas": schemas},
    }


def shim_schema() -> dict[str, Any]:
    """All that the shim sends and hears, as one JSON Schema from which its types are made."""
    calls = {name: method for name, method in METHODS.items() if name.startswith(_SHIM_CALLS)}
    groups: dict[str, dict[str, type[BaseModel]]] = {
        "params": {name: method.params for name, method in calls.items()},
        "answers": {name: method.answer for name, method in calls.items()},
        "notifications": {name: model for model, name in notifications.NAMES.items()},
    }

    def record(fields: dict[str, Any]) -> dict[str, Any]:
        closed = {"type": "object", "additionalProperties": False}
        return {**closed, "properties": fields, "required": list(fields)}

    fields = {
        group: record({name: {"$ref": f"#/$defs/{model.__name__}"} for name, model in of.items()})
        for group, of in groups.items()
    }
    schemas = _schemas([model for of in groups.values() for model in of.values()], "#/$defs/")
    for schema in schemas.values():
        for field in schema["properties"].values():
            field.pop("title", None)  # each would become a type of its own
    return {"title": "Wire", **record(fields), "$defs": schemas}


def protocol_of(schema: dict[str, Any]) -> int:
    """A number that changes with the shape of what the shim sends or hears."""

    def without_comments(node: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in node.items() if k != "description" or not isinstance(v, str)}

    shape = json.loads(json.dumps(schema), object_hook=without_comments)
    return zlib.crc32(json.dumps(shape, sort_keys=True).encode())


def _schemas(models: list[Any], prefix: str) -> dict[str, Any]:
    inputs: Any = [(model, "validation") for model in dict.fromkeys(models)]
    return dict(models_json_schema(inputs, ref_template=prefix + "{model}")[1]["$defs"])
