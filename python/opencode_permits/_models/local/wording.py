"""Says what a local server is waited for, what was learnt of it, and what it cuts."""

from ..._text import printable
from .line import Obstacle
from .loaded import Kind, Loaded
from .model import CacheUse, Model

# opencode's first request has up to about a third of this, before it has read a file.
ENOUGH_CONTEXT = 32_768
MORE_CONTEXT = f"start Ollama with OLLAMA_CONTEXT_LENGTH={ENOUGH_CONTEXT} or more"


def obstacle(kind: Obstacle, model: Model) -> str:
    match kind:
        case Obstacle.ANOTHER_MODEL:
            return "while the server has another model loaded"
        case Obstacle.LOADING:
            return "which is being loaded"
        case Obstacle.NO_SLOT if limit := model.given or model.slots:
            return f"which takes {_some(limit, 'request')} at once"
        case Obstacle.NO_SLOT:
            return "which is sent its first requests a few at a time"
        case Obstacle.NO_PLACE:
            return f"which keeps {_some(model.places or 1, 'conversation')} warm"


def learnt(model: Model, use: CacheUse, swaps: int) -> str:
    parts = []
    # Without counts, a first request is taken for a miss, which is not worth telling by itself.
    if use.cached or (use.prompt and not use.is_estimate):
        parts.append(f"{'about ' * use.is_estimate}{use.cached / use.prompt:.0%} read from cache")
    if swaps:
        parts.append(_some(swaps, "swap"))
    if (warmth := model.warmth) and warmth.found and warmth.limit:
        parts.append(f"keeps {warmth.limit} warm")
    if model.width.limit:
        parts.append(f"{model.width.limit} at once")
    return ", ".join(parts)


def cut_prompt(model: str, tokens: int, context: int) -> str:
    wanted = max(ENOUGH_CONTEXT, 1 << tokens.bit_length())
    return (
        f"Ollama has cut a prompt of about {tokens:,} tokens to fit the {context:,} that it loaded"
        f" for {printable(model, 60)}, so the model did not see all of it. Start Ollama with"
        f" OLLAMA_CONTEXT_LENGTH={wanted} or more, and raise the model's num_ctx if it sets one."
    )


def description(loaded: Loaded) -> str:
    """For `doctor`."""
    if capacity := loaded.capacity:
        return f"{capacity.tokens} tokens and {capacity.slots} slots"
    if loaded.cuts_at:
        return (
            f"Ollama has loaded {loaded.cuts_at:,} tokens, and cuts longer prompts without a word"
        )
    if loaded.kind is Kind.OLLAMA:
        return (
            "Ollama has not loaded the model yet. With under 24 GiB of video memory it loads 4,096"
            " tokens unless told otherwise, and cuts longer prompts without a word"
        )
    if loaded.kind is Kind.MLX:
        return "mlx_lm.server, which is sent one request at a time"
    if loaded.is_absent:
        return f"{loaded.kind.value} has not loaded the model, and gets one request until it has"
    return f"{loaded.kind.value} runs {printable(loaded.model, 60)}"


def fix_for(loaded: Loaded) -> str | None:
    return MORE_CONTEXT if loaded.kind is Kind.OLLAMA and loaded.cuts_at < ENOUGH_CONTEXT else None


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
