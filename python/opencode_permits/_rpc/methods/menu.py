"""The entries of `/permits`. Each is a call to one of the steering methods, ready to be made."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, Self

from pydantic import model_validator

from ..._errors import PermitsError, RpcError
from ..._history.reasons import Reasons
from ..._ledger import Pool
from ..._machine.command import megabytes
from ..._model import MAX_NUMBER, Answer
from ..._pools import BUDGET, FREE_MEMORY, MODEL_KINDS, parse
from ..._scheduler import Stage
from ..._text import printable
from ..connection import Connection, Services
from ..notifications import Notice
from .panel import Watching, kind_of, name_of, paused_in, time_left
from .registry import METHODS, method

_MOST_OF_A_KIND = 8
_RAISED_MINUTES = 30
# The kinds of pool that have a limit in a person's sense, and what to call each.
_LIMITS = {
    "": "{}",
    "pool": "{}",
    "step": "tool calls at once",
    "subagent": "subagents at once",
    "memory": "memory",
    "free-memory": "memory",
    "cpus": "cores",
    **{kind: f"{kind} of {{}}" for kind in MODEL_KINDS},
}

Steer = Literal[
    "lease.allow", "queue.pause", "queue.resume", "pool.limit", "pool.forget", "leftover.stop"
]


class Choice(Answer):
    """The shim sends it back as it is."""

    method: Steer
    params: dict[str, Any]
    done: str
    """What to say afterwards."""

    @model_validator(mode="after")
    def _fits_its_method(self) -> Self:
        METHODS[self.method].params.model_validate(self.params)
        return self


class Entry(Answer):
    group: str
    title: str
    figure: str = ""
    question: str = ""
    """To be confirmed first, for what cannot be undone."""
    choice: Choice


class Menu(Answer):
    entries: list[Entry]


@method("_host.menu")
async def menu(connection: Connection, params: Watching) -> Menu:
    services = connection.services
    waiters = list(islice(services.notices.shown(connection.project, params.root), _MOST_OF_A_KIND))
    entries = [
        *_starts(connection, waiters),
        *_resumes(connection, params.root),
        *_raises(services, waiters),
        _pause(services),
        *_leftovers(services),
        *_forgets(connection),
    ]
    if services.steering.temporary.paused_at:
        entries.sort(key=lambda entry: entry.choice.method != "queue.resume")
    return Menu(entries=entries)


@method("_host.choose")
async def choose(connection: Connection, params: Choice) -> Notice:
    steer = METHODS[params.method]
    try:
        await steer.handler(connection, steer.params.model_validate(params.params))
    except RpcError:  # It is a key or a pid that has gone since the menu was opened.
        return Notice(message="That has started or ended meanwhile", warning=False)
    except PermitsError as error:
        return Notice(message=str(error), warning=True)
    return Notice(message=params.done, warning=False)


def _call(method: Steer, done: str, /, **params: object) -> Choice:
    return Choice(method=method, params=params, done=done)


def _starts(connection: Connection, waiters: Iterable[Stage]) -> Iterator[Entry]:
    scheduler = connection.services.scheduler
    reasons = Reasons(scheduler)
    for waiter in waiters:
        name = name_of(connection, waiter.work, 32)
        yield Entry(
            group="This session",
            title=f"Start {name} now",
            figure=time_left(reasons.of(waiter).seconds),
            choice=_call("lease.allow", f"Started {name}", key=scheduler.key(waiter)),
        )


def _resumes(connection: Connection, root: str | None) -> Iterator[Entry]:
    for job in paused_in(connection, root)[:_MOST_OF_A_KIND]:
        if (work := connection.client.works.get(job.id)) and work.stages:
            key = connection.services.scheduler.key(work.stages[0])
            choice = _call("lease.allow", f"Resumed {kind_of(job)}", key=key)
            yield Entry(group="This session", title=f"Resume {kind_of(job)} now", choice=choice)


def _raises(services: Services, waiters: Iterable[Stage]) -> Iterator[Entry]:
    blocking = (pool for waiter in waiters for pool in services.scheduler.blocked_by(waiter))
    for pool in dict.fromkeys(blocking):
        if (limit := _raised(services, pool)) > pool.limit:
            change = f"{pool.key.figure(pool.limit)} → {pool.key.amount(limit)}"
            parts = parse(pool.key)
            name = _LIMITS[parts.kind].format(printable(parts.subject, 28))
            done = f"Raised {name} for {_RAISED_MINUTES} min: {change}"
            for_ms = _RAISED_MINUTES * 60_000
            yield Entry(
                group=f"For {_RAISED_MINUTES} min",
                title=f"Raise {name}",
                figure=change,
                choice=_call("pool.limit", done, name=str(pool.key), limit=limit, forMs=for_ms),
            )


def _raised(services: Services, pool: Pool[Stage]) -> int:
    """0 if a higher limit would not help, or cannot be set for a while."""
    is_capped = pool.room.ceiling is not None and pool.room.ceiling <= pool.limit
    if is_capped or pool.key.shared or parse(pool.key).kind not in _LIMITS:
        return 0
    reading = services.machine.survey.reading
    most = megabytes(reading.total) if reading and pool.key == FREE_MEMORY else MAX_NUMBER
    return min(2 * pool.limit, most)


def _pause(services: Services) -> Entry:
    if services.steering.temporary.paused_at:
        title, choice = "Resume all work", _call("queue.resume", "Resumed all work")
    else:
        done = "Nothing new starts but light commands, until you resume it in /permits"
        title, choice = "Pause all new work", _call("queue.pause", done)
    return Entry(group="This machine", title=title, choice=choice)


def _leftovers(services: Services) -> Iterator[Entry]:
    for pid, job in islice(services.machine.leftovers.by_pid().items(), _MOST_OF_A_KIND):
        where = printable(job.name.repository, 80)
        yield Entry(
            group="Left running",
            title=f"Stop {kind_of(job)}",
            figure=f"{megabytes(job.memory):,} MB",
            question=f"End process {pid} and all else that this command left running in {where}?",
            choice=_call("leftover.stop", f"Stopping {kind_of(job)}", pid=pid),
        )


def _forgets(connection: Connection) -> Iterator[Entry]:
    notes = connection.services.models.notes()
    names = {parse(pool).subject: f"the limits of {parse(pool).subject}" for pool in sorted(notes)}
    if connection.project.options.machine.is_on:
        names[BUDGET] = "what commands cost"
    for name, learnt in names.items():
        learnt = printable(learnt, 48)
        yield Entry(
            group="Learnt",
            title=f"Forget {learnt}",
            question=f"Forget {learnt}, in every project? It is learnt again from new work.",
            choice=_call("pool.forget", f"Forgot {learnt}", name=str(name)),
        )
