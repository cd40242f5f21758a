"""One request's visit to a local server, as the rules of this folder see it."""

from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class Visit:
    model: str
    """The server's own name for it."""
    session: str
    purpose: str
    text: int
    """An estimate of the tokens in its messages."""
    tools: int
    """And in the definitions of its tools, which on v1 is at first a guess."""
    arrived: float
    priority: int = 0
    """The lower goes first, and 0 is normal."""
    prompted: bool = False
    """It begins a turn of a root session."""
    is_question: bool = False
    """A person has just typed it, and waits for the answer."""
    is_paused: bool = False
    """A person has paused new work, so it must not take a slot that it cannot use."""
    sent: float | None = None
    answered: float | None = None
    """When its first token came."""
    ended: float | None = None

    @property
    def tokens(self) -> int:
        return self.text + self.tools

    @property
    def conversation(self) -> tuple[str, bool]:
        """A title has another prompt than its session has, so it takes another place in a cache."""
        return self.session, self.purpose == "title"

    @property
    def first_token(self) -> float | None:
        """The seconds that it took."""
        return None if self.sent is None or self.answered is None else self.answered - self.sent
