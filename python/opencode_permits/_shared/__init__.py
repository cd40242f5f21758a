"""Pools that several machines share, on a Valkey or Redis server.

The sidecar is to that server what a client is to the sidecar: it keeps its own unfinished work,
renews it, and sends it again after any break. `pools.py` hands each shared claim to the `link.py`
of its server, and the script in `server/` decides the grants. `relay.py` carries what `_models`
has learnt to the server, which stores and enforces it, and the link brings back how other machines'
requests go. Only `pools.py`, `relay.py` and `news.py` are imported before the first use.

A new server is recognised by its missing script. So after a failover that keeps scripts, grants
that had not been replicated go uncounted until their machines reconnect.
"""
