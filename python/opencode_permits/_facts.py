"""What the shim says is about to run. No prompt or file content belongs in a fact."""

from typing import Annotated, Literal

from pydantic import Field

from ._model import Count, Model, Name

# Only those of a response that tell of quotas and waits, with their names in lower case.
Headers = Annotated[dict[Name, Annotated[str, Field(max_length=100)]], Field(max_length=64)]


class _InSession(Model):
    lineage: Annotated[list[Name], Field(min_length=1, max_length=256)]
    """The root session first, this one last."""
    title: Annotated[str, Field(max_length=200)] | None = None
    """The session's, to show people."""

    @property
    def session(self) -> str:
        return self.lineage[-1]

    @property
    def root(self) -> str:
        return self.lineage[0]


class Call(_InSession):
    """A tool call."""

    kind: Literal["call"]
    tool: str
    inner: bool = False
    """Made from inside Code Mode's `execute`."""
    background: bool = False
    """Asked to return at once."""
    command: str | None = None
    """The shell line, sent only when a pool matches on commands."""
    timeout_ms: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """After this long the host ends the command. Null for the host's default, and 0 for never."""
    workdir: Annotated[str, Field(max_length=4096)] | None = None
    """The folder in which the command is to run, if the model has named one."""
    suffix: Annotated[str, Field(pattern=r"^\.\w{1,10}$")] | None = None
    """Of the file that the call changes, which decides the formatter that opencode starts."""
    interrupted: bool = False
    """The host is ending the command."""
    shell: Name | None = None
    """Set once the call has returned and left this shell running."""
    prompting: bool = False
    """The user is being asked for permission."""
    deferred: bool = False
    """It has given its pools up for a permission prompt. Other work takes them when it goes on."""

    @property
    def timeout(self) -> float | None:
        """In seconds. Both hosts give a command two minutes, unless it is in the background."""
        if self.shell or (self.background and not self.timeout_ms):
            return None
        return 120 if self.timeout_ms is None else self.timeout_ms / 1000 or None


class Subagent(_InSession):
    """A child session, from its first request until it stops."""

    kind: Literal["subagent"]


class TextSize(Model):
    """Counts from which tokens can be estimated without seeing the text."""

    words: Count = 0
    """Runs of letters. A capital after a small letter starts a new one."""
    letters: Count = 0
    capitals: Count = 0
    digits: Count = 0
    symbols: Count = 0
    gaps: Count = 0
    """Runs of white space, other than one space before a word or symbol."""
    wide: Count = 0
    """UTF-8 bytes outside ASCII."""
    media: Count = 0
    """Images and other attachments."""


class Request(_InSession):
    """One attempt at a model request."""

    kind: Literal["request"]
    purpose: Name
    """"primary", "title", "compaction" or "generate"."""
    provider: str
    model: str
    """Its key in opencode's config."""
    served_as: str | None = None
    """The id by which the provider knows the model."""
    account: Annotated[str, Field(pattern="^[0-9a-f]{0,16}$")] = ""
    """A few digits of a hash of the credential, to tell one account from another."""
    base_url: str | None = None
    text: TextSize = Field(default_factory=TextSize)
    tools: TextSize = Field(default_factory=TextSize)
    max_output: Count | None = None
    prefix: Name | None = None
    """A hash of what a provider's cache must match, when `precache` is on."""
    attempts: Count | None = None
    """How many attempts the host makes, if the shim is able to make more itself."""
    prompted: bool = False
    """Its last message is the user's own, and no tool's result."""
    sent: bool = False
    responding: bool = False
    """The response has begun, and not with an error."""
    headers: Headers = Field(default={})


Fact = Annotated[Call | Subagent | Request, Field(discriminator="kind")]


class Reply(Model):
    """How a model request went, in the provider's own words."""

    usage: dict[str, Count] = Field(default={})
    """The counts of the response's `usage`, flattened."""
    calls_tools: bool = False
    """The answer calls a tool, so its conversation will be back."""
    error: Annotated[str, Field(max_length=4000)] | None = None
    status: Count | None = None
    """Of an error that came in place of an answer, and not mid-stream."""
    headers: Headers = Field(default={})
