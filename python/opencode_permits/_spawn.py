"""Starts a sidecar that outlives this process."""

import subprocess
import sys


def spawn_sidecar(stderr: int | None) -> "subprocess.Popen[str]":
    # A package's build is run isolated, so that a project's PYTHONPATH cannot reach into it.
    flag = "-I" if sys.flags.isolated else "-P"
    return subprocess.Popen(
        [sys.executable, flag, "-m", "opencode_permits", "serve", "--background"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        errors="replace",
        start_new_session=True,
        # A console of its own with no window, which its children share.
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
