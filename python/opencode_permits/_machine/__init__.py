"""Keeps agents' commands within the machine's memory and cores.

A command waits only on evidence, because `guard/` deals with one that outgrows its room. `kinds.py`
names its kind, unless `light.py` lists it as costing nothing. `watch.py` takes samples through
`system/`, `commands.py` shares them out, and `expectations.py` learns what each kind takes.
`command.py` turns that into claims and `rooms.py` into room, and `admission.py` keeps the scheduler
up to date with both. `passing.py` says who starts although it is not its turn or does not fit.

A program that only starts another, such as `timeout`, belongs in `WRAPPERS` in `light.py` too.
"""
