"""The sidecar's real methods in this process, with no socket and on a clock that the test moves."""

import asyncio
import functools
import time
from itertools import count

import pytest

from opencode_permits._machine.reading import Reading
from opencode_permits._machine.system.source import Sample
from opencode_permits._rpc.connection import Connection
from opencode_permits._rpc.methods import METHODS
from opencode_permits._scheduler import Clock, Scheduler
from opencode_permits._sidecar.lifecycle import wire
from opencode_permits._store.store import Store

from .options import written

FOR_EVER_MS = 10**9
PID = 100


def on_a_loop(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


async def settle():
    """Returns once no other task can take a step."""
    await asyncio.sleep(0)
    while asyncio.get_running_loop()._ready:  # noqa: ASYNC110 (no event says this)
        await asyncio.sleep(0)


class TestClock(Clock):
    __test__ = False
    began = time.time()  # to move this on is to let the machine sleep
    time = 0

    def now(self):
        return self.time

    def wall(self):
        return self.began + self.time

    async def advance(self, seconds, until=lambda: False):
        end = self.time + seconds
        await settle()
        while not until() and (due := self.next_alarm()) is not None and due <= end:
            self.time = max(due, self.time)
            self.ring()
            await settle()
        self.time = end

    async def sleep(self, seconds):
        over = asyncio.Event()
        self.call_later(seconds, over.set)
        await over.wait()


class NoMemory:
    trouble = None

    def recall(self, *_):
        return ()

    def keep(self, *_, **__):
        pass

    forget = learnt = add = warn_through = keep


class EmptyComputer:
    signals = property(lambda self: self)

    def keep_paused(self, processes):
        return True

    async def free(self):
        return (await self.look(set())).reading.free

    async def look(self, hosts):
        return Sample(Reading(total=10**10, free=10**10, cores=2), [])

    async def all_exist(self, identity, path):
        return True

    async def repository_of(self, folder):
        return folder


class Machine:
    def __init__(self, store_file=None, computer=None, clock=None):
        self.clock = clock or TestClock()
        self.scheduler = Scheduler(self.clock)
        self.store = Store(store_file, self.clock.now) if store_file else NoMemory()
        computer = computer or EmptyComputer()
        self.services = wire(self.scheduler, self.store, computer, None, is_stopping=lambda: False)
        self.ids = map("w{}".format, count())
        self.pass_time = self.clock.advance

    def run(self, pool, limit=1, under=(), label="run", **more):
        """A process that asks for a permit, on a connection of its own."""
        asking = {"pool": pool, "limit": limit, "ancestors": list(under), "label": label}
        return Peer(self).ask("_process.acquire", **{"ttlMs": FOR_EVER_MS} | asking | more)


class Peer:
    def __init__(self, machine):
        self.machine = machine
        self.heard = []
        self.connection = Connection(machine.services, lambda *a: self.heard.append(a), lambda: 0)

    def call(self, method, /, **params):
        """For a method that does not wait."""
        call = self.handle(method, params)
        try:
            while True:
                call.send(None)
        except StopIteration as done:
            return done.value

    def ask(self, method, **params):
        """A task that ends when the work is admitted. It has an `.id`, and `.end()` ends it."""
        id = params.pop("id", None) or next(self.machine.ids)
        task = asyncio.create_task(self.handle(method, {"id": id, **params}))
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # none is logged
        task.id, task.end = id, lambda: self.connection.client.release(id)
        return task

    def handle(self, method, params):
        self.connection.client.heard()
        handler, model, *_ = METHODS[method]
        return handler(self.connection, model.model_validate(params))


class Shim(Peer):
    def __init__(self, options, machine=None, under=()):
        super().__init__(machine or Machine())
        self.pass_time = self.machine.pass_time
        self.ancestors = list(under)
        self.configure(options)

    def configure(self, options):
        options = {"lease": {"ttlMs": FOR_EVER_MS}, **written(options)}
        about = {"project": "/project", "ancestors": self.ancestors, "pid": PID}
        self.call("_host.attach", options=options, **about)

    def begin(self, lineage, kind, **fact):
        fact = {"lineage": list(lineage), "kind": kind, **fact}
        work = self.ask("_host.begin", ticket=time.time() * 1000, held=False, fact=fact)
        work.fact = fact
        return work

    def shell(self, lineage, command):
        return self.begin(lineage, "call", tool="shell", command=command)

    def request(self, lineage, **fact):
        known = {"purpose": "primary", "provider": "p", "model": "m"}
        return self.begin(lineage, "request", **known | fact)

    def update(self, work, **change):
        self.call("_host.update", id=work.id, fact=work.fact | change)

    def finish(self, work, **reply):
        return self.call("_host.finish", id=work.id, outcome=reply).retry


async def admitted(*works):
    await settle()
    return [work.done() and not work.exception() for work in works]


def seeds(*, quick, slow):
    later = (pytest.param(quick + n, marks=pytest.mark.slow) for n in range(slow))
    return [*range(quick), *later]
