"""A map of the project: one line for each folder, the shallowest first."""

import heapq
import json
import re
from collections import deque
from itertools import islice

from .sources import Sources

_NAMES_PER_LINE = 40
# Each folder that is shown must be checked for changes before every subagent starts.
_MAX_FOLDERS = 200


def draw_map(sources: Sources, budget: int) -> tuple[str, int]:
    """The map, and how many folders it names but had no room to open."""
    lines: list[str] = []
    pending = deque([""])
    while pending and len(lines) < _MAX_FOLDERS:
        batch = list(islice(pending, _MAX_FOLDERS - len(lines)))
        listings = sources.listings(batch)
        for folder in batch:
            if folder in listings:
                # Sorting a huge folder whole would hold the GIL, and so stall the event loop.
                shown = heapq.nsmallest(_NAMES_PER_LINE, listings[folder], key=_folders_first)
                line = _line(folder, shown, len(listings[folder]) - len(shown))
                budget -= len(line.encode()) + 1
                if budget < 0:
                    return "\n".join(lines), len(pending)
                lines.append(line)
                pending.extend(folder + name for name in shown if name.endswith("/"))
            pending.popleft()
    return "\n".join(lines), len(pending)


def _folders_first(name: str) -> tuple[bool, str]:
    return not name.endswith("/"), name.rstrip("/")


def _line(folder: str, names: list[str], more: int) -> str:
    line = " ".join([f"{quoted(folder or './')}:", *map(quoted, names)])
    return f"{line} (+{more} more)" if more else line


def quoted(name: str) -> str:
    """Quotes a name that has a space or a line break, since the map uses those as separators."""
    return name if re.fullmatch(r"[\w./@+\[\]-]+", name) else json.dumps(name)
