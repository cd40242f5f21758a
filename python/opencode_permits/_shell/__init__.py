"""Finds the commands that a shell line runs, without running it. Pure.

`posix.py` and `windows.py` split a line into simple commands, and `dialect.py` chooses between the
two. `line.py` then follows each command through the programs that only start another. This runs on
the sidecar's event loop, so `budget.py` bounds the work that one line can cause.

The lexer is our own so that its work has a bound. A full parser would cost a process for each line,
so tests/shell/test_differential.py only compares ours with one.

To add a wrapper or a runner, such as `timeout` or `uv run`, see `runners.py`. What a program's own
options and subcommands mean is in `programs.py`.
"""
