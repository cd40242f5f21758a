"""Keeps agents' commands within the machine's memory and cores.

A command waits only on evidence, because `guard/` deals with one that outgrows its room. `kinds.py`
names its kind, unless `light.py` lists it as costing nothing. `watch.py` takes samples through
`system/`, and `survey.py` shares them out to each call's `run.py`. `commands.py` hands those that
end to `expectations.py`, which learns what each kind takes. `command.py` turns that into claims and
`rooms.py` into room, and `admission.py` keeps the scheduler up to date with both. `passing.py` says
who starts although it is not its turn or does not fit, and `timing.py` how long commands have left.

A program that only starts another, such as `timeout`, belongs in `WRAPPERS` in `light.py` too.
"""
