"""A sidecar's life, from publishing its address to its exit. The caller holds the lock."""

import asyncio
import json
import math
import os
import secrets
import signal
from contextlib import suppress

import structlog

from .._home import Endpoint, endpoint_file, lock_file, read_endpoint, write_atomically
from .._ledger import Ledger
from .._timing import time_to_restate
from .._version import VERSION
from .clock import AwakeClock
from .desk import Desk
from .server import Listener
from .state import BusyMark, load_overrides

log = structlog.get_logger()

# Within a client's patience, so that a damaged sidecar.json is mended before it gives up.
IDLE_CHECK = 6.0


async def run_sidecar(idle_exit: float | None) -> None:
    loop = asyncio.get_running_loop()
    stopped: asyncio.Future[str] = loop.create_future()
    busy = BusyMark()
    desk = Desk(Ledger(load_overrides()), AwakeClock(), busy.set)

    def stop(why: str) -> None:
        if stopped.done():
            return
        # While it is paused, the last sidecar's holders may not have come back yet.
        busy.set(bool(desk.permits) or desk.ledger.paused_until is not None)
        # Connections close one by one, and what each frees is still running: grant none of it.
        desk.ledger.pause(math.inf)
        stopped.set_result(why)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop, "signal"))

    token = secrets.token_urlsafe(32)
    listener = Listener(desk, token, stop)
    async with await listener.listen() as server:
        if busy.is_set:
            desk.ledger.pause(desk.clock.now() + time_to_restate())
            desk.dispatch()
        port = next(iter(server.sockets)).getsockname()[1]
        endpoint = Endpoint(f"ws://127.0.0.1:{port}", token, os.getpid(), VERSION)
        lock = _lock_identity()
        idle_check = min(IDLE_CHECK, idle_exit or math.inf)
        _publish(endpoint)
        log.info("listening", url=endpoint.url, pid=endpoint.pid, version=VERSION)

        while not (await asyncio.wait([stopped], timeout=1 if desk.permits else idle_check))[0]:
            if listener.in_use:
                listener.last_heard = desk.clock.now()
            if _lock_identity() != lock:
                # Nothing now keeps a second sidecar from starting, and two would each grant.
                stop("the state folder was removed")
                with suppress(OSError):
                    lock_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    busy.write()
            elif idle_exit and desk.clock.now() - listener.last_heard > idle_exit:
                stop("unused")
            elif read_endpoint() != endpoint:
                with suppress(OSError):
                    _publish(endpoint)

        log.info("stopping", why=stopped.result())
        if read_endpoint() == endpoint:
            with suppress(OSError):  # Windows refuses while a client reads it; stale is harmless
                endpoint_file().unlink()
        await listener.answer_everyone()


def _publish(endpoint: Endpoint) -> None:
    write_atomically(endpoint_file(), json.dumps(endpoint._asdict()).encode())


def _lock_identity() -> int | None:
    try:
        return lock_file().stat().st_ino
    except OSError:
        return None
