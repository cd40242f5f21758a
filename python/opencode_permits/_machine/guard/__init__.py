"""The backstop: pauses commands that outgrow their room, and stops one that endangers the machine.

Every shell call becomes a `job.py`, for as long as any of its processes lives. `rules.py` says
which jobs to pause and which to stop, and is pure. `keeper.py` carries that out, and `telling.py`
tells the model and the person, in the words of `notes.py`. `leftovers.py` stops what a command has
left running, when a person asks.
"""
