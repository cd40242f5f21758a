"""Runs a script that tests part of the shim, on the Bun that is inside opencode."""

import json
import subprocess
from pathlib import Path

from .binaries import opencode

SHIM = Path(__file__).parents[2] / "plugin-js"


def run_on_bun(*args, home, given="", line="v2"):
    """Gives the script `given` as its input, and returns the JSON that it prints."""
    env = {"BUN_BE_BUN": "1", "HOME": home, "OPENCODE_PERMITS_HOME": home}
    argv = [opencode(line), *args]
    return json.loads(subprocess.check_output(argv, input=given, env=env, text=True, timeout=30))
