"""Tells builds of the sidecar apart by their content, and says which of two is the newer.

A version is not enough: the usual install follows a branch, where many commits have each version.
"""

import hashlib
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ._version import VERSION

_OWN_CODE = Path(__file__).parent
# Where the sidecar's code is, seen from the plugin's folder: in a package, and in a wheel.
_BESIDE_PLUGIN = ("../python", "../../../lib*/*/site-packages", "../../../Lib/site-packages")
_STAGES = {"dev": -4, "a": -3, "alpha": -3, "b": -2, "beta": -2, "": 0, "post": 1}


class Build(NamedTuple):
    version: str
    digest: str
    installed_at: float

    def replaces(self, other: "Build") -> bool:
        """The higher version wins, then the later install, so two installs never take turns."""
        if _order(self.version) != _order(other.version):
            return _order(self.version) > _order(other.version)
        # The times are equal if a sidecar was started from the old copy of an updated package.
        return self.digest != other.digest and self.installed_at >= other.installed_at


@cache
def own_build() -> Build:
    """A sidecar must call this as it starts, because an update can change the files under it."""
    # A package's sidecar runs from a copy, which may be far older or newer than the install.
    package = os.environ.get("OPENCODE_PERMITS_PACKAGE")
    installed = Path(package, "python", _OWN_CODE.name) if package else _OWN_CODE
    return Build(VERSION, digest(files_of(_OWN_CODE)), _installed_at(installed))


def build_beside(plugin: str | None, version: str) -> Build:
    """The build that a plugin would start: the code that came with it, or ours as it is now."""
    places = (Path(plugin).glob(f"{at}/{_OWN_CODE.name}") for at in _BESIDE_PLUGIN if plugin)
    code = next((folder for found in places for folder in found), _OWN_CODE)
    return Build(version, digest(files_of(code)), _installed_at(code))


def files_of(code: Path) -> list[Path]:
    walked = os.walk(code)
    kept = ((folder, names) for folder, _, names in walked if not folder.endswith("__pycache__"))
    return [Path(folder, name) for folder, names in sorted(kept) for name in sorted(names)]


def digest(files: list[Path], salt: str = "") -> str:
    hashed = hashlib.sha256(salt.encode())
    for file in files:
        with suppress(FileNotFoundError):  # An update is under way.
            hashed.update(os.fsencode(f"\0{file.name}\0") + file.read_bytes())
    return hashed.hexdigest()[:12]


def _installed_at(code: Path) -> float:
    """By ctime, since an archive can give its files any mtime. 0 if the code has been removed."""
    with suppress(FileNotFoundError):
        return max((file.stat().st_ctime for file in files_of(code)), default=0)
    return 0


def _order(version: str) -> tuple[list[int], int, list[int]]:
    """Sorts Python's `0.3.0rc1` and npm's `0.3.0-rc.1` alike, and below `0.3.0`."""
    public = version.partition("+")[0]
    release, stage, rest, *_ = [*re.split(r"([a-z]+)", public, maxsplit=1), "", ""]
    return _numbers(release), _STAGES.get(stage, -1), _numbers(rest)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
