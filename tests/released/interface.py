"""The public interface as a set of facts, each a line of text.

A compatible change loses no fact, except that it may need less or loosen a bound.
"""

import inspect
import json
from pathlib import Path

import click

import opencode_permits
from opencode_permits._cli import main
from opencode_permits._config.options import Options

BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">=", "minLength": ">=", "minItems": ">="}
BOUNDS |= dict.fromkeys(("maximum", "maxLength", "maxItems", "maxProperties"), "<=")


def interface():
    options = Options.model_json_schema()
    return {*shape("option ", options, options), *commands(), *methods(), *client()}


def shape(path, node, root, is_answer=False):
    while "$ref" in node:
        keys, node = node["$ref"].split("/")[1:], root
        for key in keys:
            node = node[key]
    for choice in node.get("anyOf", []):
        yield from shape(path, choice, root, is_answer)
    values = node.get("enum", [node["const"]] if "const" in node else [])
    yield from (f"{path} may be {json.dumps(value)}" for value in values)
    if "type" in node and not values:
        yield f"{path} may be {node['type']}"
    for bound in BOUNDS.keys() & node.keys() if not is_answer else ():
        yield f"{path} {bound} {BOUNDS[bound]} {node[bound]}"
    for name, member in node.get("properties", {}).items():
        yield from shape(f"{path}.{name}", member, root, is_answer)
        if name in node.get("required", ()):
            yield f"{path} {'always has' if is_answer else 'needs'} {name}"
    named = node.get("patternProperties", {}).values()
    for member in (*named, node.get("additionalProperties"), node.get("items")):
        if isinstance(member, dict):
            yield from shape(f"{path}.*", member, root, is_answer)


def commands():
    for name, command in {"": main, **main.commands}.items():
        yield f"command {name}"
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for each in command.params:
            if each in arguments:
                words = [f"argument {arguments.index(each)}{'...' * (each.nargs < 0)}"]
            else:
                flags = [] if each.hidden else [*each.opts, *each.secondary_opts]
                words = [flag if each.is_flag else f"{flag} VALUE" for flag in flags]
            for word in words:
                yield f"command {name} {word}"
                if each.required:
                    yield f"command {name} needs {word}"
                for choice in getattr(each.type, "choices", ()):
                    yield f"command {name} {word} may be {choice}"


def methods():
    document = json.loads(Path(opencode_permits.__path__[0], "_rpc/openrpc.json").read_text())
    for method in document["methods"]:
        name, params = f"method {method['name']}", method["params"]
        request = {
            "type": "object",
            "properties": {param["name"]: param["schema"] for param in params},
            "required": [param["name"] for param in params if param.get("required")],
        }
        yield from shape(f"{name} params", request, document)
        yield from shape(f"{name} result", method["result"]["schema"], document, is_answer=True)


def client():
    permit = opencode_permits.Permit
    names = {name: getattr(opencode_permits, name) for name in opencode_permits.__all__}
    for name in "env", "__enter__", "__exit__", "__aenter__", "__aexit__":
        names[f"Permit.{name}"] = getattr(permit, name)
    for name, value in names.items():
        yield f"python {name}"
        if inspect.isclass(value):
            yield from (f"python {name} is a {base.__name__}" for base in value.__mro__[1:-1])
        elif callable(value) and "__" not in name:
            for place, each in enumerate(inspect.signature(value).parameters.values()):
                yield f"python {name}({each.name})"
                if each.kind is not each.KEYWORD_ONLY:
                    yield f"python {name}({each.name}) is argument {place}"
                if each.default is not each.empty:
                    yield f"python {name}({each.name}={each.default!r})"
                else:
                    yield f"python {name} needs {each.name}"
