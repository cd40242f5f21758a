"""Finds the commands that a shell line runs, without running it. Pure.

`posix.py` and `windows.py` split a line into simple commands, and `dialect.py` chooses between the
two. `line.py` then follows each command through the programs that only start another. This runs on
the sidecar's event loop, so `budget.py` bounds the work that one line can cause.

To add a wrapper or a runner, such as `timeout` or `uv run`, see `runners.py`. What a program's own
options and subcommands mean is in `programs.py`.
"""
