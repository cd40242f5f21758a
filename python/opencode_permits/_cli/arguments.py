"""The types of argument that several commands take."""

import math

import click

from .._config.amounts import seconds_in


class Duration(click.ParamType[float]):
    """In seconds. If `plain` is set, a number with no unit is taken as seconds, and 0 will do."""

    name = "time"

    def __init__(self, *, most: float = math.inf, plain: bool = False) -> None:
        self._most, self._plain = most, plain

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            is_number = self._plain and not value[-1:].isalpha()
            seconds = float(value) if is_number else seconds_in(value)
        except ValueError:
            self.fail("use a time such as 90m, 24h or 7d", param, ctx)
        if seconds < 0 or not (seconds or self._plain):
            self.fail("use a time above zero", param, ctx)
        if seconds > self._most:
            self.fail(f"use at most {self._most // 86400:.0f}d", param, ctx)
        return seconds
