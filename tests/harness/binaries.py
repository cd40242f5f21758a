"""Fetches opencode from npm into .cache/. Run as a module, it does so ahead of time."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

CACHE = Path(__file__).parents[2] / ".cache"
VERSIONS = {
    "v1": os.environ.get("OPENCODE_V1", "1.19.5"),
    "v2": os.environ.get("OPENCODE_V2", "2.2.5"),
}
OLD_V1 = VERSIONS["v1"].startswith("1.17.")


def opencode(line):
    version = VERSIONS[line]
    arch = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    package = f"{'opencode' if line == 'v1' else '@opencode/cli'}-{sys.platform}-{arch}"
    folder = CACHE / f"opencode-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "package-lock.json").exists():
            install = ["npm", "install", "--ignore-scripts", "--prefix", folder]
            subprocess.run([*install, f"{package}@{version}"], check=True, stdout=sys.stderr)
    return folder / "node_modules" / package / "bin" / "opencode"


if __name__ == "__main__":
    for line in sys.argv[1:] or VERSIONS:
        opencode(line)
