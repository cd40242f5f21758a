"""An MCP server on stdio. Its `work` logs as work.py does, and its `fail` fails."""

import json
import sys
import threading

from work import work

ARGUMENTS = {"folder": "string", "name": "string", "seconds": "number", "held": "boolean"}
SCHEMA = {"type": "object", "properties": {k: {"type": v} for k, v in ARGUMENTS.items()}}


def answer(request):
    params, result = request.get("params", {}), {}
    if request["method"] == "initialize":
        about = {"serverInfo": {"name": "lab", "version": "1"}, "capabilities": {"tools": {}}}
        result = {"protocolVersion": params["protocolVersion"], **about}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": SCHEMA} for name in ("work", "fail")]}
    elif request["method"] == "tools/call":
        if params["name"] == "work":
            work(**params["arguments"])
        result = {"content": [{"type": "text", "text": "ok"}], "isError": params["name"] == "fail"}
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}) + "\n")
    sys.stdout.flush()


for request in map(json.loads, sys.stdin):
    if "id" in request:
        threading.Thread(target=answer, args=[request], daemon=True).start()
