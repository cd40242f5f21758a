"""The one suggestion of a report.

Only a limit that the user chose is ever to be raised, and only if the work would not then queue at
a provider or for the machine instead. Of any other limit, it says whose it is.
"""

import json
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from .._pools import MACHINE_KINDS, MODEL_KINDS, Parts, parse
from .._store.tallies import NO_POOL, OTHER, Tally

Topics = Mapping[str, list[Tally]]

# With less waiting or fewer refusals than these, no change is suggested.
_LEAST_SECONDS = 5.0
_LEAST_REFUSALS = 3
# Raising the user's limit would only move the queue, if work already waits this share as long for
# the machine or a provider.
_NEXT_BOTTLENECK = 0.2
_MORE_THAN_ONE_CORE = 1.2
# How each program is told its number of workers. Cores alone do not show that it has any: tsc
# keeps a second one busy with garbage collection.
_WORKERS = {
    **dict.fromkeys(("cargo", "make", "ninja", "cmake", "swift"), "-j"),
    **dict.fromkeys(("jest", "vitest"), "--maxWorkers"),
    **{"pytest": "-n", "go": "-p", "mvn": "-T", "bazel": "--jobs", "gradle": "--max-workers"},
    **{"playwright": "--workers", "turbo": "--concurrency"},
}


class Suggestion(NamedTuple):
    pool: str
    text: str
    paste: str | None = None
    """A command, or a part of the plugin's options. None if no setting would help."""


def suggestion(topics: Topics) -> Suggestion | None:
    """Refusals come first, since they can lose work where a wait only delays it."""
    if found := _for_refusals(topics["refusal"]):
        return found
    top = max(topics["pool"], key=lambda share: share.seconds, default=None)
    if top is None or top.seconds < _LEAST_SECONDS or top.name == OTHER or top.reason == "sidecar":
        return None
    kind = parse(top.name).kind
    if kind == "pause":
        text = "Work waited most while it was paused by hand. If it still is:"
        return Suggestion(top.name, text, "opencode-permits resume")
    if top.reason == "override" and kind in MACHINE_KINDS | MODEL_KINDS:
        text = f"Work waited for a limit on {top.name} that was set by hand. To undo that:"
        return Suggestion(top.name, text, _limit_command(top.name, "--reset"))
    if kind in MACHINE_KINDS:
        return _for_the_machine(top, topics["command"])
    if kind in MODEL_KINDS:
        return _for_a_model(top, topics["refusal"])
    if kind == "turn":
        text = (
            f"Turns waited for one of {top.latest} places. Unless you chose that number, it is what"
            " this machine's memory allows, and more turns at once would need more memory."
        )
        return Suggestion(top.name, text)
    return _for_a_users_limit(top, topics)


def _for_refusals(refusals: list[Tally]) -> Suggestion | None:
    # `latest` is None for a pool that already learns its limit, which needs no advice.
    unheeded = [
        each
        for each in refusals
        if each.reason in ("cap", "quota") and each.latest is not None and each.name != OTHER
    ]
    worst = max(unheeded, key=lambda each: each.times, default=None)
    if worst is None or worst.times < _LEAST_REFUSALS:
        return None
    who = "A provider" if worst.name == NO_POOL else parse(worst.name).subject
    text = (
        f"{who} refused {worst.times} requests as too many. To have its limit learnt, and refused"
        " requests sent again, merge this into the plugin's options:"
    )
    return Suggestion(worst.name, text, _adaptive("*" if worst.name == NO_POOL else who))


def _for_the_machine(top: Tally, commands: list[Tally]) -> Suggestion:
    kind = parse(top.name).kind
    what = "cores" if kind == "cpus" else "memory"
    text = f"Commands waited for the machine's {what}."
    if known := [each for each in commands if each.name != OTHER]:
        heaviest = max(known, key=lambda each: each.cpu_seconds if kind == "cpus" else each.most)
        text += f" `{heaviest.name}` took the most."
        if setting := _workers_setting(heaviest):
            text += f" With fewer workers ({setting}) it would leave more room."
    if kind == "free-memory":
        text += " Other programs count too, so closing some would help."
    return Suggestion(top.name, text)


def _workers_setting(command: Tally) -> str | None:
    """None unless its program has workers, and it was seen to use more than one."""
    is_parallel = command.cpu_seconds > _MORE_THAN_ONE_CORE * command.seconds
    return _WORKERS.get(command.name.partition(" ")[0]) if is_parallel else None


def _for_a_model(top: Tally, refusals: list[Tally]) -> Suggestion:
    key, provider = parse(top.name).subject, parse(top.name).provider
    refused = any(parse(each.name).provider == provider for each in _too_many(refusals))
    if top.reason == "provider" or refused:
        text = (
            f"Requests waited for {key}, which takes no more at once or in a minute. No setting"
            " here changes that. Give some of the work to another provider, or start less at once."
        )
        return Suggestion(top.name, text)
    text = f"Requests waited for your limit of {top.latest} on {top.name}, and none was refused."
    if parse(top.name).kind != "requests":
        return Suggestion(top.name, f"{text} See whether it is still what {key} allows.")
    text += " If that is a hosted plan, its real limit can be learnt. In the plugin's options:"
    return Suggestion(top.name, text, _adaptive(key))


def _for_a_users_limit(top: Tally, topics: Topics) -> Suggestion | None:
    if not top.latest:
        return None
    text = f"Work waited most for {top.name}, at your limit of {top.latest}."
    is_subagents = parse(top.name).kind == "subagent"
    # More subagents make more requests, but more commands at once do not.
    imposers = ("machine", "provider") if is_subagents else ("machine",)
    imposed = [each for each in topics["pool"] if each.reason in imposers]
    if sum(each.seconds for each in imposed) >= _NEXT_BOTTLENECK * top.seconds:
        full = max(imposed, key=lambda each: each.seconds).name
        return Suggestion(top.name, f"{text} Leave it: more work would only queue for {full}.")
    if is_subagents and _too_many(topics["refusal"]):
        return Suggestion(top.name, f"{text} Leave it: a provider refuses requests as it is.")

    more = 2 * top.latest
    text += f" If {'the model' if is_subagents else 'the machine'} has room for more, "
    match parse(top.name):
        case Parts(name="step"):
            paste = _option("tool", {"concurrency": more})
        case Parts(kind="subagent", subject="project" | "session" as scope):
            paste = _option("subagent", {"concurrency": more, "scope": scope})
        case Parts(kind="pool", subject=name):
            text += f"set this in pools.{name}:"
            return Suggestion(top.name, text, _option("concurrency", more))
        case _:
            text += "try this. It lasts until you reset it."
            return Suggestion(top.name, text, _limit_command(top.name, str(more)))
    return Suggestion(top.name, f"{text}merge this into the plugin's options:", paste)


def _too_many(refusals: list[Tally]) -> list[Tally]:
    return [each for each in refusals if each.reason != "final"]


def _adaptive(key: str) -> str:
    return _option("models", {key: {"concurrency": "adaptive"}})


def _option(key: str, value: object) -> str:
    return f'"{key}": {json.dumps(value)}'


def _limit_command(pool: str, argument: str) -> str | None:
    """None if the name would not survive a terminal, since the command would miss its pool."""
    words = ["--", pool, argument] if pool.startswith("-") else [pool, argument]
    return shlex.join(["opencode-permits", "limit", *words]) if pool.isprintable() else None
