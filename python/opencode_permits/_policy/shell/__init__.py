"""Finds the commands that a shell line runs, without running it.

`posix` and `windows` split a line into simple commands, and `dialect` chooses between the two.
`line` then follows each command through the `runners` that only start another. All of it happens on
the sidecar's event loop, so every step is paid for from one `budget`.
"""
