"""The options, and the opencode config files that hold them.

`options.py` defines the options, `amounts.py` reads their sizes and times, and `validate.py`
explains their faults. `paths.py` finds the configs, `document.py` parses one, `hosts.py` knows
which entry each opencode acts on, and `reading.py` puts those together for the working folder.
`overrides.py` keeps what `limit` and `pause` set.
"""
