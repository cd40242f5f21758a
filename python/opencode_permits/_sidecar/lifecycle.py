"""A sidecar's life, from publishing its address to its exit. The caller holds the lock."""

import asyncio
import json
import logging
import math
import os
import secrets
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import structlog

from .._config.overrides import load_overrides, load_temporary
from .._errors import PermitsError
from .._history.notices import Notices
from .._history.recorder import Recorder
from .._history.statistics import Statistics
from .._history.waits import Waits
from .._home import (
    Endpoint,
    endpoint_file,
    lock_file,
    make_home,
    read_endpoint,
    start_file,
    store_file,
    write_atomically,
)
from .._machine.admission import MachinePools
from .._machine.system.source import RealMachine, Source
from .._models.admission import ModelRequests
from .._precache.bases import Bases
from .._rpc.connection import Services
from .._rpc.server import Server
from .._rpc.steering import Steering
from .._scheduler import AwakeClock, Scheduler
from .._shared.pools import SharedPools
from .._shared.relay import Relay
from .._store.store import Store
from .._version import VERSION
from .busy import BusyMark
from .recovery import RecoveryPause

log = structlog.get_logger()

# This is shorter than a client's patience, so a damaged sidecar.json is mended before it gives up.
IDLE_CHECK = 6.0
# How long clients have to take their last answers. One that misses them sees its connection drop.
_FAREWELL = 1.0


def wire(
    scheduler: Scheduler,
    store: Store,
    source: Source,
    stop: Callable[[str], None],
    is_stopping: Callable[[], bool],
) -> Services:
    statistics, notices = Statistics(), Notices(scheduler)
    scheduler.listen(statistics.hear)
    scheduler.listen(notices.hear)
    waits = Waits(scheduler)
    scheduler.listen(Recorder(scheduler, store, waits, is_stopping).hear)
    store.warn_through(statistics.warned)
    shared = SharedPools(scheduler, store, statistics.warned, is_stopping)
    models = ModelRequests(scheduler, store, Relay(shared))
    shared.learn_through(models)
    machine = MachinePools(scheduler, store, source)
    steering = Steering(scheduler)
    return Services(
        scheduler, models, machine, shared, Bases(), statistics, notices, waits, steering, stop
    )


def run_and_exit(idle_exit: float | None) -> NoReturn:
    """Run the sidecar, and then end the process at once, which also frees the lock.

    `asyncio.run` and Python's own exit would both wait for threads, which may never return.
    """
    status = 0
    try:
        asyncio.new_event_loop().run_until_complete(_run(idle_exit))
    except (PermitsError, OSError):
        raise  # It could not start, so it has no threads yet. The caller says why.
    except Exception:
        log.exception("the sidecar failed")
        sys.excepthook(*sys.exc_info())
        status = 1
    logging.shutdown()
    os._exit(status)


async def _run(idle_exit: float | None) -> None:
    loop = asyncio.get_running_loop()
    stopped: asyncio.Future[str] = loop.create_future()
    clock = AwakeClock()
    scheduler = Scheduler(clock)
    steered = load_overrides(), load_temporary()
    busy = BusyMark(scheduler)
    recovery = RecoveryPause(scheduler)

    def stop(why: str) -> None:
        if stopped.done():
            return
        busy.leave_for_the_next()
        # Each connection that closes frees permits whose work still runs, so grant no more.
        recovery.end()
        scheduler.pause(math.inf)
        stopped.set_result(why)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop, "signal"))

    token = secrets.token_urlsafe(32)
    store = Store(store_file(), clock.now)
    services = wire(scheduler, store, RealMachine(), stop, stopped.done)
    services.steering.restore(*steered)
    server = Server(services, token)
    listening = await server.listen()
    if busy.is_set:
        recovery.begin()
    port = next(iter(listening.sockets)).getsockname()[1]
    endpoint = Endpoint(f"ws://127.0.0.1:{port}", token, os.getpid(), VERSION)
    lock = _lock_identity()
    idle_check = min(IDLE_CHECK, idle_exit or math.inf)
    _publish(endpoint)
    start_file().write_text("")  # Clients stop watching this process as one that is starting.
    log.info("listening", url=endpoint.url, pid=endpoint.pid, version=VERSION)

    while not (await asyncio.wait([stopped], timeout=1 if scheduler.busy else idle_check))[0]:
        if server.in_use:
            server.last_heard = clock.now()
        if _lock_identity() != lock:
            # Nothing now keeps a second sidecar from starting, and two would each grant.
            stop("the state folder was removed")
            with suppress(OSError):
                make_home()
                busy.write()
        elif idle_exit and clock.now() - server.last_heard > idle_exit:
            stop("unused")
        elif read_endpoint() != endpoint:
            with suppress(OSError):
                _publish(endpoint)

    log.info("stopping", why=stopped.result())
    if read_endpoint() == endpoint:
        with suppress(OSError):  # Windows refuses while it is read. A stale one does no harm.
            endpoint_file().unlink()
    with suppress(TimeoutError):
        async with asyncio.timeout(_FAREWELL):
            await server.answer_everyone()
            listening.close()
            await listening.wait_closed()
    store.close()


def _publish(endpoint: Endpoint) -> None:
    data = json.dumps(endpoint._asdict()).encode()
    try:
        write_atomically(endpoint_file(), data)
    except PermissionError:
        if sys.platform != "win32":
            raise
        # A client has the stale file open. One that reads a part of this simply reads again.
        endpoint_file().write_bytes(data)


def _lock_identity() -> int | None:
    try:
        return lock_file().stat().st_ino
    except OSError:
        return None
