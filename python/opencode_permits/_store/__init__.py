"""`store.sqlite`, in which what was learnt and what happened outlast the sidecar.

The sidecar writes it through `store.py`. Commands only read it, through `archive.py`.
"""
