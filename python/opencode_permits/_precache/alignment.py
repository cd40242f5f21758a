"""Whether a subagent may send its parent's tools and system prompt, and what it is told if so.

No prompt crosses the socket, so a system prompt is known here only by a hash of each part.
"""

from .._model import Model, Name


class Prefix(Model):
    """What a session's requests begin with."""

    model: str
    system: list[Name]
    """A hash of each part of the system prompt."""
    tools: list[str]
    """The names of the tools."""
    repeatable: bool = False
    """The shim has seen these tools on the wire, in a protocol in which it can replace them."""


def can_repeat(own: Prefix, offered: Prefix) -> bool:
    """A child that has a tool which its parent lacks would lose that tool."""
    return offered.repeatable and offered.model == own.model and {*own.tools} <= {*offered.tools}


def preamble(own: Prefix, repeated: Prefix) -> list[str | int]:
    """Paragraphs that give a child its own role back. A number is an index into `own.system`."""
    parts = [index for index, part in enumerate(own.system) if part not in repeated.system]
    lead = "The system prompt is shared with your parent. Where they differ, your own follows."
    tools = f"You can use only these tools: {', '.join(own.tools)}. Others are refused."
    return [lead, *parts, tools] if parts else [tools]
