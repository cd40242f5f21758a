"""Gives opencode a system prompt. Models refuse one that comes inside the user's message."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .._config.paths import CONTENT_VARIABLE
from .._errors import PermitsError


@contextmanager
def system_prompt(
    text: str | None, env: Mapping[str, str] | None = None
) -> Iterator[dict[str, str]]:
    """Yields `env`, by default os.environ, with `text` added to opencode's instructions.

    The text lies in a private file until the block ends. With no text, `env` is unchanged.
    opencode v2 needs `--standalone`: its shared service does not see a client's environment.
    """
    env = dict(os.environ if env is None else env)
    if not text:
        yield env
        return
    from .._config import jsonc  # It is slow to import, and most callers give no prompt.
    from .._config.placeholders import fill

    try:
        config = jsonc.parse(fill(env.get(CONTENT_VARIABLE, ""), Path(), env=env).text)
    except json.JSONDecodeError as error:
        raise PermitsError(f"{CONTENT_VARIABLE}, line {error.lineno}: {error.msg}") from None
    if not isinstance(config, dict) or not isinstance(config.get("instructions", []), list):
        raise PermitsError(f'{CONTENT_VARIABLE} must be an object, with "instructions" a list')
    folder, owner = tempfile.mkdtemp(prefix="opencode-permits-"), os.getpid()
    try:
        file = Path(folder, "system-prompt.md")
        file.touch(mode=0o600)
        file.write_bytes(text.encode(errors="replace"))
        config["instructions"] = [*config.get("instructions", []), str(file)]
        yield {**env, CONTENT_VARIABLE: json.dumps(config)}
    finally:
        if os.getpid() == owner:  # A forked child leaves the block too.
            shutil.rmtree(folder, ignore_errors=True)
