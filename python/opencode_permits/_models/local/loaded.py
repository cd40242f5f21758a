"""What a local model server says of itself."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    LLAMA_CPP = "llama.cpp"
    LM_STUDIO = "LM Studio"
    LLAMA_SWAP = "llama-swap"
    OLLAMA = "Ollama"
    MLX = "mlx_lm.server"
    UNKNOWN = "an unknown server"


class Capacity(NamedTuple):
    tokens: int
    slots: int


class Loaded(NamedTuple):
    """The answer to a question about one model."""

    capacity: Capacity | None
    """None if the model is not loaded, or the server does not say."""
    kind: Kind = Kind.LLAMA_CPP
    model: str = ""
    """The server's own name for it. Empty if the server has one model, whatever is asked for."""
    running: frozenset[str] | None = None
    """All the models that are loaded, if the server lists them."""
    cuts_at: int = 0
    """The tokens to which it shortens a longer prompt, where others would refuse that."""

    @property
    def is_absent(self) -> bool:
        return self.running is not None and self.model not in self.running

    @property
    def one_of_several(self) -> bool:
        """The server has other models loaded too, each with a context of its own."""
        return len(self.running or ()) > 1

    @property
    def is_narrow(self) -> bool:
        """It never says how many requests it takes at once, and that is usually one."""
        return self.kind in (Kind.OLLAMA, Kind.MLX)


def shared_by(loaded: Iterable[Capacity]) -> Capacity:
    """The room in a pool that covers several models. It must not overflow any one of them."""
    tokens, slots = zip(*loaded, strict=True)
    return Capacity(min(tokens), min(slots))
