"""Limits tool calls and subagents: steps, subagent slots, named pools and background shells.

`claims.py` says which pools a call or a subagent needs, and `globs.py` whether a shell line matches
a named pool. `admission.py` then has the call wait for them, always in this order: its step, its
subagent's slot, its shared pools, its local pools, and last its memory and cores. Because all
work keeps one order, the work of one opencode cannot deadlock.
"""
