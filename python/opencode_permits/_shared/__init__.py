"""Pools that several machines share, on a Valkey or Redis server.

The sidecar is to that server what a client is to the sidecar: it keeps its own unfinished work,
renews it, and sends it again after any break. `pools.py` hands each shared claim to the `link.py`
of its server, and the script in `server/` decides the grants. Only `pools.py` is imported before
the first use.
"""
