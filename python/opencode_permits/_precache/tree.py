"""A map of the project: one line for each folder, the shallowest first."""

import json
import re
from collections import deque

from .sources import Sources

_NAMES_PER_LINE = 40
# Each folder shown is one stat before every subagent starts.
_MAX_FOLDERS = 200


def draw_map(sources: Sources, budget: int) -> tuple[str, int]:
    """The map, and how many folders it names but had no room to open."""
    lines: list[str] = []
    pending = deque([""])
    while pending and len(lines) < _MAX_FOLDERS:
        folder = pending[0]
        folders, files = sources.list(folder)
        names = [f"{name}/" for name in folders] + files
        shown = [quoted(name) for name in names[:_NAMES_PER_LINE]]
        if len(names) > len(shown):
            shown.append(f"(+{len(names) - len(shown)} more)")
        line = " ".join([f"{quoted(folder or './')}:", *shown])
        budget -= len(line.encode()) + 1
        if budget < 0:
            break
        lines.append(line)
        pending.popleft()
        pending.extend(f"{folder}{name}/" for name in folders[:_NAMES_PER_LINE])
    return "\n".join(lines), len(pending)


def quoted(name: str) -> str:
    """A name can hold a space or a line break, which would read as the map's own."""
    return name if re.fullmatch(r"[\w./@+\[\]-]+", name) else json.dumps(name)
