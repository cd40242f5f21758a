"""What an entry's package string means: a folder, or something that opencode installs."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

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
    if _OUR_PATH.search(package) or _OUR_NAME.match(package):
        return True
    if _OUR_URL.search(re.split("[#?]", package)[0]):
        return True
    place = place_of(package, folder)
    return place is not None and _name_in(place) == NAME


def _name_in(place: Path) -> object:
    import tarfile

    try:
        if not (is_tarball(place.name) and place.is_file()):
            folder = place.parent if place.name == "index.ts" else place
            return json.loads((folder / "package.json").read_bytes())["name"]
        with tarfile.open(place) as archive:
            manifest = archive.extractfile("package/package.json")
            return manifest and json.load(manifest)["name"]
    except (OSError, EOFError, ValueError, KeyError, TypeError, tarfile.TarError):
        return None
