"""Estimates a prompt's tokens from its size and from what the provider reported before."""

from collections.abc import Hashable, Mapping
from math import ceil
from typing import NamedTuple

from .._facts import Request, TextSize
from .._outcome import Usage
from .._recent import Recent

# Tokens for each thing counted. Fitted to err high: see "Token estimates" in docs/figures.md.
_RATES = {
    "words": 1.05,
    "capitals": 0.6,
    "letters": 0.005,
    "digits": 1.35,
    "symbols": 0.8,
    "gaps": 0.7,
    "wide": 0.6,
    "media": 1600,
}
# The margin on a first request that is judged by another session's.
_UNLIKENESS = 1.1


def tokens_in(size: TextSize) -> float:
    return float(sum(rate * getattr(size, name) for name, rate in _RATES.items()))


def usage_in(counts: Mapping[str, int]) -> Usage:
    """Anthropic and Bedrock report cached tokens beside the input; OpenAI and Gemini, within it."""

    def count(*names: str) -> int:
        return next((counts[name] for name in names if counts.get(name)), 0)

    read = count("cache_read_input_tokens", "cacheReadInputTokens")
    beside = read + count("cache_creation_input_tokens", "cacheWriteInputTokens")
    output = count("completion_tokens", "output_tokens", "outputTokens", "candidatesTokenCount")
    return Usage(
        count("prompt_tokens", "promptTokenCount") or count("input_tokens", "inputTokens") + beside,
        read or count("cached_tokens", "cachedContentTokenCount"),
        output + count("thoughtsTokenCount"),
    )


def counts_cached(counts: Mapping[str, int]) -> bool:
    """Whether a `cached` of 0 means a miss, and not that the server does not say."""
    return any("cache" in name.lower() for name in counts)


class _Report(NamedTuple):
    prompt: int
    text: float
    tools: float


class Estimator:
    def __init__(self) -> None:
        self._latest: Recent[Hashable, _Report] = Recent()
        self._openings: Recent[Hashable, _Report] = Recent()
        self._caching: Recent[Hashable, bool] = Recent()

    def prompt(self, request: Request) -> int:
        text, tools = tokens_in(request.text), tokens_in(request.tools)
        last = self._latest.get(thread_of(request))
        if last and text >= last.text:
            known, new = float(last.prompt), text - last.text + max(tools - last.tools, 0)
        elif last := self._openings.get(_kind_of(request)):
            # A first request, or a history that was cut, is much like another session's first.
            alike = min(text + tools, last.text + last.tools)
            known, new = alike * _scale(last) * _UNLIKENESS, text + tools - alike
        else:
            return ceil(text + tools)
        # New text is scaled up if we counted too few before, but never down: a tokenizer that is
        # thrifty with prose may not be with the next file.
        return ceil(known + new * max(_scale(last), 1))

    def uncached(self, request: Request) -> int:
        """A provider that has served from its cache is expected to have the last prompt there."""
        prompt, last = self.prompt(request), self._latest.get(thread_of(request))
        cached = last.prompt if last and _kind_of(request) in self._caching else 0
        return prompt - cached if prompt >= cached else prompt

    def learn(self, request: Request, usage: Usage) -> None:
        if usage.cached:
            self._caching[_kind_of(request)] = True
        report = _Report(usage.prompt, tokens_in(request.text), tokens_in(request.tools))
        if report.prompt and report.text:
            if thread_of(request) not in self._latest:
                self._openings[_kind_of(request)] = report
            self._latest[thread_of(request)] = report


def _scale(report: _Report) -> float:
    return report.prompt / (report.text + report.tools)


def _kind_of(request: Request) -> Hashable:
    return request.purpose, request.provider, request.model


def thread_of(request: Request) -> Hashable:
    """The same for each retry of a request, and for each later step of its conversation."""
    return request.session, request.purpose, request.provider, request.model
