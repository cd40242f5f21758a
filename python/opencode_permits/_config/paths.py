"""Where opencode looks for config files, and where this install keeps the plugin."""

import os
import sys
from pathlib import Path
from typing import Literal

from .._errors import PermitsError

Host = Literal["v1", "v2"]

CONTENT_VARIABLE = "OPENCODE_CONFIG_CONTENT"
FOLDER_VARIABLE = "OPENCODE_CONFIG_DIR"
# Set when this command came in a package that opencode or npx installed. It names the package.
PACKAGE_VARIABLE = "OPENCODE_PERMITS_PACKAGE"
NAMES = ("opencode.json", "opencode.jsonc")
TUI_NAMES = ("tui.json", "tui.jsonc")


def global_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opencode")


def global_files() -> list[Path]:
    """v1 reads these as one config. v2 reads no plugin from the first."""
    return [global_folder() / name for name in ("config.json", *NAMES)]


def working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise PermitsError("the working folder has been deleted; change to another") from None


def path_in(variable: str) -> list[Path]:
    value = os.environ.get(variable)
    return [Path(os.path.normpath(working_folder() / value))] if value else []


def files_in(*folders: Path) -> list[Path]:
    return [folder / name for folder in folders for name in NAMES]


def files_of(host: Host) -> list[Path]:
    """The files that a host reads in the working folder, from the lowest rank to the highest."""
    return _existing(_files_of_v1() if host == "v1" else _files_of_v2())


def managed_files(host: Host) -> list[Path]:
    """An administrator's configs, which outrank even OPENCODE_CONFIG_CONTENT."""
    folders = {
        "darwin": Path("/Library/Application Support/opencode"),
        "win32": Path(os.environ.get("PROGRAMDATA") or "C:\\ProgramData", "opencode"),
    }
    moved = path_in("OPENCODE_TEST_MANAGED_CONFIG_DIR") if host == "v1" else []
    return _existing(files_in(*moved or [folders.get(sys.platform, Path("/etc/opencode"))]))


def config_files() -> list[Path]:
    """The files that either host reads in the working folder."""
    return list(dict.fromkeys([*_existing(global_files()), *files_of("v2"), *files_of("v1")]))


def tui_files() -> list[Path]:
    """The files that v1's TUI reads in the working folder."""
    configs = _configs_with_a_tui_file()
    beside = dict.fromkeys(file.with_name(name) for file in configs for name in TUI_NAMES)
    return _existing([*path_in("OPENCODE_TUI_CONFIG"), *beside])


def tui_file_for(config: Path) -> Path:
    """Where to list the panel of a plugin that this config lists."""
    folder = config.parent if config in _configs_with_a_tui_file() else global_folder()
    return folder / TUI_NAMES[0]


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")


def _configs_with_a_tui_file() -> list[Path]:
    """Those beside which v1's TUI looks for its own."""
    return [file for file in _files_of_v1() if file not in path_in("OPENCODE_CONFIG")]


def _files_of_v1() -> list[Path]:
    up = [] if is_on("OPENCODE_DISABLE_PROJECT_CONFIG") else _upwards()
    root = next((n for n, folder in enumerate(up) if os.path.lexists(folder / ".git")), len(up))
    up = up[: root + 1]
    # v1 reads .opencode folders from the inside out, so the outermost wins. Each is read only once.
    hidden = [folder / ".opencode" for folder in (*up, Path.home())]
    folders = dict.fromkeys([*hidden, *path_in(FOLDER_VARIABLE)])
    return [*global_files(), *path_in("OPENCODE_CONFIG"), *files_in(*reversed(up), *folders)]


def _files_of_v2() -> list[Path]:
    [own] = path_in(FOLDER_VARIABLE) or [global_folder()]
    switch = "OPENCODE_CONFIG_PROJECT_DISABLE"
    off = is_on(switch if switch in os.environ else "OPENCODE_DISABLE_PROJECT_CONFIG")
    real = Path(os.path.realpath(own))
    down = [] if off or real == working_folder() else _upwards()[::-1]
    folders = [*down, *(folder / ".opencode" for folder in down)]
    # A file that is the global one, or a link to it, is not read again as the project's.
    global_ones = {os.path.realpath(file) for file in files_in(own)}
    project = [file for file in files_in(*folders) if os.path.realpath(file) not in global_ones]
    return [*files_in(own), *path_in("OPENCODE_CONFIG"), *project]


def _upwards() -> list[Path]:
    return [working_folder(), *working_folder().parents]


def _existing(files: list[Path]) -> list[Path]:
    # os.path's test is the one that does not raise in a folder that may not be searched.
    return [file for file in files if os.path.isfile(file)]  # noqa: PTH113


def plugin_folder() -> Path:
    from importlib.metadata import files  # slow to import, and `run` has no use for it

    if package := os.environ.get(PACKAGE_VARIABLE):
        return Path(package)
    for file in files("opencode-permits") or ():
        if file.parts[-3:] == ("opencode-permits", "plugin", "package.json"):
            return Path(os.path.normpath(str(file.locate()))).parent
    raise PermitsError("this install lacks the plugin's files; install opencode-permits again")
