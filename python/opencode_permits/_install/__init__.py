"""Puts the plugin into opencode, and checks that it works there.

`setup.py` edits opencode's configs, and `doctor.py` looks for faults. `package/` builds the
sidecar's environment when opencode has installed the plugin as a package.
"""
