"""Sizes a local model server's pools by what it has loaded.

`servers.py` knows how to ask each kind of server, and `discovery.py` when to ask.
"""
