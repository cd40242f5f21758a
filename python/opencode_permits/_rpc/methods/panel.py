"""What a TUI shows of one session. The shim draws it as it is.

It is worked out only when a TUI asks, and from no more waiters than it shows.
"""

from collections.abc import Collection, Iterator
from itertools import islice

from ..._config.amounts import size_in_bytes
from ..._config.options import ANY_PROVIDER
from ..._facts import Call, Subagent
from ..._history.estimates import roughly
from ..._history.reasons import Reasons, what
from ..._ledger import PoolKey, Room
from ..._machine.admission import MachinePools
from ..._machine.command import hundredths, megabytes
from ..._machine.guard.job import Job
from ..._model import Answer, Model, Name
from ..._pools import (
    BUDGET,
    CORES,
    FREE_MEMORY,
    MODEL_KINDS,
    Requests,
    RequestsPerMinute,
    Tokens,
    TokensPerMinute,
    parse,
    plain,
)
from ..._scheduler import Stage, Work
from ..._text import printable
from ..connection import Connection
from .registry import method

_AGAIN_MS = 1000
_MOST_ROWS = 3
_MOST_MODELS = 6
_SIDEBAR_WIDTH = 36
_OF_MODELS = Requests, Tokens, RequestsPerMinute, TokensPerMinute


class Watching(Model):
    root: Name | None = None
    """The session at the top of the tree that is on screen."""


class Row(Answer):
    name: str
    figure: str = ""
    detail: str = ""


class Content(Answer):
    status: str
    """For the little room beside the prompt. It is all that is shown while nothing waits."""
    groups: list[list[Row]]
    """For the sidebar."""
    line: str
    """For a screen with no sidebar."""
    again_ms: int | None
    """When to ask again. If null, only once the sidecar has said that something changed."""


@method("_host.panel")
async def panel(connection: Connection, params: Watching) -> Content:
    services = connection.services
    waiters = services.notices.shown(connection.project, params.root)
    paused = paused_in(connection, params.root)
    all_paused = "permits paused" if services.steering.temporary.paused_at else ""
    if not waiters and not paused:
        return Content(status=all_paused or "permits on", groups=[], line="", again_ms=None)

    work = [*_waiting(connection, waiters), *_paused(services.machine, paused)]
    line = "; ".join(filter(None, [f"{work[0].name} {work[0].detail}", work[0].figure]))
    if (unseen := len(waiters) + len(paused) - len(work)) > 0:
        work.append(Row(name=f"and {unseen:,} more"))
    counts = {"waiting": len(waiters), "paused": len(paused)}
    summary = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    limits = await _machine(connection) + _models(connection)
    groups = [[Row(name=summary, figure="/permits"), *work], limits]
    return Content(
        status=all_paused or summary,
        groups=[rows for rows in groups if rows],
        line=f"{line} · /permits",
        again_ms=_AGAIN_MS,
    )


def time_left(seconds: float | None) -> str:
    return "" if seconds is None else roughly(seconds)


def name_of(connection: Connection, work: Work, width: int) -> str:
    """With its subagent and its own command, by which a person tells it from its siblings."""
    fact, about = connection.project.facts.get(work), work.about
    name = fact.command if isinstance(fact, Call) and fact.command else what(about)
    if about.title and about.session != about.root and not isinstance(fact, Subagent):
        name = f"{printable(about.title, width // 2)}: {name}"
    return printable(name[: width + 1], width)


def kind_of(job: Job) -> str:
    return printable(job.kind or "a command", 40)


def paused_in(connection: Connection, root: str | None) -> list[Job]:
    """The commands of a session's tree that the guard has paused."""

    def root_of(job: Job) -> str | None:
        work = connection.client.works.get(job.id)
        return work.about.root if work else job.session

    return [job for job in connection.services.machine.guard.paused if root_of(job) == root]


def _waiting(connection: Connection, waiters: Collection[Stage]) -> Iterator[Row]:
    reasons, last_cause = Reasons(connection.services.scheduler), None
    for waiter in islice(waiters, _MOST_ROWS):
        reason = reasons.of(waiter)
        detail = f"waits for {reason._replace(seconds=None)}" if reason.cause != last_cause else ""
        figure = time_left(reason.seconds)
        name = name_of(connection, waiter.work, _SIDEBAR_WIDTH - len(figure) - 1)
        yield Row(name=name, figure=figure, detail=detail)
        last_cause = reason.cause


def _paused(machine: MachinePools, jobs: list[Job]) -> Iterator[Row]:
    resumes_in = machine.resumes_in()
    for job in jobs[:_MOST_ROWS]:
        yield Row(
            name=kind_of(job),
            figure=time_left(resumes_in.get(job)),
            detail=f"is paused at {megabytes(job.memory):,} MB until there is room",
        )


async def _machine(connection: Connection) -> list[Row]:
    scheduler, machine = connection.services.scheduler, connection.services.machine
    options, reading = connection.project.options.machine, machine.survey.reading
    if reading is None:
        return []

    def row(name: str, key: PoolKey, limit: int, used: int | None = None) -> Row:
        pool, room = scheduler.pools.get(key), scheduler.rooms.get(key, Room())
        used = pool.used if pool else room.spent if used is None else used
        share = key.share(used, scheduler.overrides.get(key) or limit)
        return Row(name=name, figure=share.removesuffix(f" {name}"))

    rows = []
    if options.memory == "auto":
        # The last reading may be old, since none is taken while no command runs.
        taken = megabytes(reading.total - await machine.free())
        limit = megabytes(reading.usable(options.reserve))
        rows.append(row("memory", FREE_MEMORY, limit, taken))
    elif isinstance(options.memory, str):
        rows.append(row("memory", BUDGET, megabytes(size_in_bytes(options.memory))))
    if options.cpus:
        cores = reading.cores if options.cpus == "auto" else options.cpus
        rows.append(row("cores", CORES, hundredths(cores)))
    return rows


def _models(connection: Connection) -> list[Row]:
    """Those in use come first. A limit may be in the options, learnt, or set by a person."""
    scheduler, notes = connection.services.scheduler, connection.services.models.notes()
    limits: dict[str, int] = {
        Requests(key): entry.concurrency
        for key, entry in connection.project.options.models.items()
        if isinstance(entry.concurrency, int) and key != ANY_PROVIDER
    }
    limits |= {key: room.limit for key, room in scheduler.rooms.items() if room.limit}
    limits |= scheduler.overrides
    # There may be a pool for each of a thousand sessions, and parsing every name would be slow.
    pools = {key: p for key, p in scheduler.pools.items() if isinstance(plain(p.key), _OF_MODELS)}
    limits |= {key: pool.limit for key, pool in pools.items()}
    names = {*notes, *(key for key in limits if limits[key] and parse(key).kind in MODEL_KINDS)}

    def row(name: str) -> Row:
        parts, used = parse(name), pools[name].used if name in pools else 0
        unit = parts.kind.replace("-per-minute", "/min")
        figure = f"{used:,} of {limits[name]:,} {unit}" if limits.get(name) else ""
        model = printable(parts.subject, max(_SIDEBAR_WIDTH - len(figure) - 1, 8))
        return Row(name=model, figure=figure, detail=printable(notes.get(name, "")))

    return [row(name) for name in sorted(names, key=lambda n: (n not in pools, n))[:_MOST_MODELS]]
