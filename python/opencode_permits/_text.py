"""Other people's text, times and durations, made fit for one line of a terminal or a message."""

from datetime import datetime

MARK = "[opencode-permits]"
"""Begins each note to the model."""
_DAY = 86400


def printable(text: str, width: int | None = None) -> str:
    """Spell out control characters, so that none can act on a terminal, and cut to `width`."""
    shown = text
    if not text.isprintable():
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return shown if width is None or len(shown) <= width else shown[: width - 1] + "…"


def some(items: list[str], most: int = 3) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def duration(milliseconds: float) -> str:
    seconds = milliseconds / 1000
    if seconds < 1:
        return f"{milliseconds:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def ago(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return f"{max(seconds, 0):.0f} s ago"


def local_time(seconds: float, wall: float) -> str:
    """The time of day so many seconds after `wall`, with its date unless that is within a day."""
    form = "%H:%M:%S" if seconds < _DAY else "%H:%M on %d %b"
    return datetime.fromtimestamp(wall + min(seconds, 1000 * _DAY) + 0.5).strftime(form)


def closed(seconds: float, wall: float) -> str:
    if seconds <= 0:
        return "being tested after a refusal"
    return f"closed by a refusal until {local_time(seconds, wall)}"
