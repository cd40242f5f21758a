"""`store.sqlite`, in which what was learnt and what happened outlast the sidecar.

Only the sidecar writes it, through `Store`. Commands open it read-only: `archive.py` gives them the
tallies, and `ReadOnlyStore` what was learnt.
"""
