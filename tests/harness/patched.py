"""The real command with one part replaced, for a fault that no input can cause."""

import sys


def patch_command(sidecar, code):
    sidecar.command = sidecar.folder / "patched"
    main = "from opencode_permits._cli import main\nmain()"
    sidecar.command.write_text(f"#!{sys.executable}\n{code}\n{main}")
    sidecar.command.chmod(0o755)
