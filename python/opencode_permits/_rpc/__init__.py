"""The way in for every client: JSON-RPC over a WebSocket, and the methods in `methods/`.

Each connection has a `client.py` with its work. A shim's also has a `project.py`, which holds that
folder's options and hands each call, subagent or model request to its feature. `steering.py`
keeps in force the limits and the pause that a person has set.
"""
