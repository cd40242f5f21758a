"""What an entry's package string means: a folder, or something that opencode installs."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from .paths import cache_folder

NAME = "opencode-permits"

_PATH = re.compile(r"file://|[./\\]|[A-Za-z]:[\\/]")
_TARBALL = re.compile(r"\.(tgz|tar\.gz|tar)$")
_OUR_PATH = re.compile(rf"(^|[\\/]){NAME}([\\/]+plugin(-js)?)?([\\/]+index\.ts)?[\\/]*$")
_OUR_NAME = re.compile(rf"^([^/:]+@npm:)?(@[^/]+/)?{NAME}(@|$)")
# A repository, an archive or a release of one, or what `npm pack` makes.
_OUR_URL = re.compile(
    rf"(^|[\\/:]){NAME}(\.git|/(archive|tarball|releases|-)/.+|(-v?\d[^\\/]*)?\.(tgz|tar\.gz|tar))?/*$"
)


def is_path(package: str) -> bool:
    """Whether opencode loads it where it is. Anything else it installs into its cache first."""
    return bool(_PATH.match(package))


def is_web_address(package: str) -> bool:
    """v2 tries to import such a URL, and installs it only if a name and "@" come first."""
    return package.startswith(("http://", "https://"))


def has_our_name(package: str) -> bool:
    """Whether it starts with the package's name, as opposed to a bare URL or path."""
    return bool(_OUR_NAME.match(package))


def is_tarball(package: str) -> bool:
    return bool(_TARBALL.search(package))


def place_of(package: str, folder: Path) -> Path | None:
    """The folder or file on this machine that an entry of a config in `folder` refers to."""
    location = package.removeprefix(f"{NAME}@")
    if url := re.match(r"(?:git\+)?file://(?:localhost)?([^#]*)", location):
        location = unquote(url[1])
        if re.match(r"/[A-Za-z]:", location):
            location = location[1:]  # A URL has a slash before the drive, and Windows has none.
        elif not location.startswith(("/", ".")) and location[1:2] != ":":
            location = f"//{location}"  # a share on another computer
    elif location.startswith("file:"):
        location = location.removeprefix("file:")
    elif not is_path(location):
        return None
    # A config can come from Windows, and a path with a drive is then not a relative one.
    return Path(location) if location[1:2] == ":" else Path(os.path.normpath(folder / location))


def is_ours(package: str, folder: Path) -> bool:
    """The name is enough, so that `setup` can mend the entry of an install that is gone."""
    if _OUR_PATH.search(package) or has_our_name(package):
        return True
    if _OUR_URL.search(re.split("[#?]", package)[0]):
        return True
    if place := place_of(package, folder):
        with suppress(OSError, ValueError, KeyError, TypeError):
            return bool(json.loads(_manifest_in(place, package))["name"] == NAME)
    return ":" in package and was_installed_as_ours(package)


def _manifest_in(place: Path, package: str) -> bytes:
    if package.startswith("git+"):
        show = ["git", "-C", str(place), "show", "HEAD:package.json"]  # It may have no checkout.
        return subprocess.run(show, stdin=subprocess.DEVNULL, capture_output=True).stdout
    if not (is_tarball(place.name) and place.is_file()):
        return ((place.parent if place.name == "index.ts" else place) / "package.json").read_bytes()
    import tarfile  # slow to import, and seldom needed

    with suppress(EOFError, tarfile.TarError), tarfile.open(place) as archive:
        if manifest := archive.extractfile("package/package.json"):
            return manifest.read()
    return b""


def was_installed_as_ours(package: str) -> bool:
    """A URL need not say what it holds, but opencode's cache does once opencode has started."""
    cache, url = cache_folder(), package.removeprefix(f"{NAME}@")
    with suppress(OSError, ValueError):
        v1 = cache / "packages" / package / "package.json"
        for manifest in (v1, *cache.glob("npm/git-*/*/package.json")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                if json.loads(manifest.read_bytes())["dependencies"][NAME] == url:
                    return True
    return False
