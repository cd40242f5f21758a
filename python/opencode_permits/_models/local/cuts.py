"""Notices that Ollama has cut a prompt, which it does without a word.

It first drops old messages until the rest fits, and only then cuts tokens. So a count that equals
the context shows a cut, but a lower one does not show that there was none. For that, each
conversation's size is carried forward from what the server counted while it still fitted.
"""

from collections.abc import Callable, Hashable
from math import ceil
from typing import NamedTuple

from ..._recent import Recent
from . import wording
from .visit import Visit

# Our estimate errs high, but by no more than this.
_SURE_SHARE = 0.75


class _Prompt(NamedTuple):
    at_least: float
    estimate: int
    project: str | None
    warn: Callable[[str], None]


class Cuts:
    def __init__(self) -> None:
        self._sizes: Recent[Hashable, tuple[int, float]] = Recent()
        self._unchecked: Recent[str, _Prompt] = Recent()
        self._told: Recent[Hashable, bool] = Recent()

    def answered(
        self, visit: Visit, counted: int, project: str | None, warn: Callable[[str], None]
    ) -> None:
        # Only the text is counted as sure, since a template may leave the tools out.
        key = visit.model, visit.session, visit.purpose
        text, size = self._sizes.get(key, (0, 0))
        if visit.text < text:  # opencode has shortened it
            text, size = 0, 0
        size = max(size + _SURE_SHARE * (visit.text - text), counted)
        self._sizes[key] = visit.text, size
        self._unchecked[visit.model] = _Prompt(size, max(visit.tokens, ceil(size)), project, warn)

    def check(self, model: str, context: int) -> None:
        """The context of a model that had to be loaded may be known only after its first answer."""
        if context and (prompt := self._unchecked.pop(model, None)):
            told = prompt.project, model, context
            if prompt.at_least >= context and told not in self._told:
                self._told[told] = True
                prompt.warn(wording.cut_prompt(model, prompt.estimate, context))
