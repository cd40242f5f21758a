"""Admits shell commands by the memory and cores that they really use.

`kinds.py` names the kind of a shell line, unless `light.py` lists it as costing nothing. `watch.py`
takes samples through `system/`, and `commands.py` shares them out among the commands.
`expectations.py` learns what each kind takes, `command.py` turns that into claims and `rooms.py`
into room, and `admission.py` keeps the scheduler up to date with both. `impasse.py` says when a
command must start although it does not fit.
"""
