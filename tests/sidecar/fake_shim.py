"""The sidecar's side of a host, in this process and on a clock that the test moves."""

import asyncio
import time
from itertools import count

from opencode_permits._ledger import Ledger
from opencode_permits._sidecar.desk import Desk
from opencode_permits._sidecar.host import Host
from opencode_permits._sidecar.model_requests import ModelRequests
from opencode_permits._sidecar.peer import Peer
from opencode_permits._sidecar.private import Attach, Begin, Finish, Update


class Clock:
    time = 0

    def now(self):
        return self.time

    def expect(self, delay):
        pass


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


class FakeShim:
    def __init__(self, options):
        self.clock = Clock()
        self.desk = Desk(Ledger(), self.clock)
        self.heard = []
        self.peer = Peer(self.desk, lambda *heard: self.heard.append(heard), lambda: None)
        self.host = Host(self.peer, ModelRequests(self.desk))
        options = {"lease": {"ttlMs": 10**9}, **options}
        self.host.attach(Attach(project="/project", options=options, ancestors=[]))
        self._ids = count()

    def begin(self, lineage, kind, **fact):
        """A task that ends when the work is admitted, with its `.id` and `.fact`."""
        id, fact = str(next(self._ids)), {"lineage": list(lineage), "kind": kind, **fact}
        params = {"id": id, "ticket": time.time() * 1000, "held": False, "fact": fact}
        task = asyncio.create_task(self.host.begin(Begin.model_validate(params)))
        task.id, task.fact = id, fact
        return task

    def request(self, lineage, **fact):
        known = {"purpose": "primary", "provider": "p", "model": "m"}
        return self.begin(lineage, "request", **known | fact)

    def update(self, work, **change):
        self.host.update(Update.model_validate({"id": work.id, "fact": work.fact | change}))

    def end(self, work):
        self.peer.release(work.id)

    def finish(self, work, **outcome):
        return self.host.finish(Finish.model_validate({"id": work.id, "outcome": outcome})).retry

    async def pass_time(self, seconds):
        await settle()
        self.clock.time += seconds
        self.desk.dispatch()
        self.host._watch._look()
        await settle()
