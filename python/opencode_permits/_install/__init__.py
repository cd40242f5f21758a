"""Puts the plugin into opencode, and checks that it works there.

`setup.py` chooses a config and `editing.py` changes its text. `panel.py` keeps the second entry
that v1's TUI needs. `check.py` validates the options that hold. `doctor.py` looks for faults, and
has `loading.py` start an opencode to see whether the plugin loads. Nothing here prints. `package/`
builds the sidecar's environment when opencode has installed the plugin as a package.
"""
