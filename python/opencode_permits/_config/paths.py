"""Where opencode looks for config files, and where this install keeps the plugin."""

import os
from pathlib import Path

from .._errors import PermitsError

CONTENT_VARIABLE = "OPENCODE_CONFIG_CONTENT"
NAMES = ("opencode.json", "opencode.jsonc")


def global_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")


def config_files() -> list[Path]:
    """The files that apply in the working folder. A later one overrides an earlier."""
    try:
        down = [*reversed(Path.cwd().parents), Path.cwd()]
    except FileNotFoundError:
        raise PermitsError("the working folder has been deleted; change to another") from None
    folders = [*down, *(folder / ".opencode" for folder in down)]
    if extra := os.environ.get("OPENCODE_CONFIG_DIR"):
        folders.append(Path(extra).absolute())
    files = [global_folder() / name for name in ("config.json", *NAMES)]
    if named := os.environ.get("OPENCODE_CONFIG"):
        files.append(Path(named).absolute())
    files += [folder / name for folder in folders for name in NAMES]
    return [file for file in dict.fromkeys(files) if file.is_file()]


def plugin_folder() -> Path:
    from importlib.metadata import files  # slow to import, and `run` has no use for it

    for file in files("opencode-permits") or ():
        if file.parts[-3:] == ("opencode-permits", "plugin", "package.json"):
            return Path(os.path.normpath(str(file.locate()))).parent
    raise PermitsError("this install lacks the plugin's files; install opencode-permits again")
