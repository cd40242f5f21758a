"""What a package brings for a build: the sidecar's source, and the versions of its libraries."""

import platform
import re
import shutil
import sys
import tomllib
from pathlib import Path

from ..._build import digest, files_of


class Source:
    def __init__(self, package: Path) -> None:
        self.lock = package / "requirements.lock"
        self._project = package / "pyproject.toml"
        self._code = package / "python" / "opencode_permits"
        # A home folder can be shared by machines that cannot run each other's builds.
        machine = f"{sys.platform} {platform.machine()}"
        # Names the content. A version would not do: a git URL gives many commits of each.
        self.key = digest([self.lock, self._project, *files_of(self._code)], machine)

    def requirements(self) -> list[str]:
        """The lock's lines for what the sidecar imports. The lock has our own tools in it too.

        The extras are included, since a plugin entry has no way to ask for one.
        """
        project = tomllib.loads(self._project.read_text("utf-8"))["project"]
        lists = [project["dependencies"], *project["optional-dependencies"].values()]
        wanted = {_name(requirement) for each in lists for requirement in each}
        return [line for line in self.lock.read_text("utf-8").splitlines() if _name(line) in wanted]

    def copy_into(self, site_packages: Path) -> None:
        """A link would not do, since opencode replaces a package while its sidecar still runs."""
        for file in files_of(self._code):
            copy = site_packages / file.relative_to(self._code.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")
