"""Local model servers and the agents that use them, on the simulation's clock."""

import asyncio
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from opencode_permits._errors import UnknownServerError
from opencode_permits._models.local import servers
from opencode_permits._models.local.loaded import Capacity, Kind, Loaded
from tests.harness.simulation import Shim

AUTO = {"models": {"*": {"concurrency": "auto", "tokens": "auto"}}}
NO_LIMITER = {"auto": False}
WORD = 1.05  # tokens, by the sidecar's estimate


@dataclass(eq=False)
class Slot:
    holds: str | None = None
    used: float = -1
    busy: bool = False


@dataclass
class Server:
    """It queues in order, reads one prompt at a time, and decodes side by side at no cost."""

    kind: Kind = Kind.LLAMA_CPP
    slots: int = 1
    parked: int = 0
    """How many prompts it keeps besides those in its slots."""
    shared: int = 0
    """The tokens with which all prompts begin. llama.cpp then prefers its first idle slot."""
    speed: float = 5000
    decode: float = 0.3
    counts: bool = True
    streams: bool = True
    caches: bool = True
    fits: int = 9
    """How many models."""
    refuses: bool = False
    """It answers 507 where another would swap."""
    load: float = 3
    context: int = 10**6
    latency: object = None
    """For a proxy: gives the seconds until the first token."""
    loaded: list = field(default_factory=lambda: ["m"])
    read: int = 0
    swaps: int = 0
    refusals: int = 0
    peak: int = 0
    served: list = field(default_factory=list)
    """When each request began, and whose it was."""

    def __post_init__(self):
        self._slots = defaultdict(lambda: [Slot() for _ in range(self.slots)])
        self._parked, self._sizes, self._busy = [], {}, Counter()
        self._door, self._reader, self._freed = asyncio.Lock(), asyncio.Lock(), asyncio.Event()

    def discover(self, url, model, local_only, **_):
        if self.kind is Kind.UNKNOWN:
            raise UnknownServerError("404")
        if self.kind is Kind.OLLAMA:
            context = self.context * (model in self.loaded)
            return Loaded(None, self.kind, model, frozenset(self.loaded), context)
        if self.kind is Kind.MLX:
            return Loaded(None, self.kind, model)
        return Loaded(Capacity(self.context, self.slots))

    async def serve(self, clock, model, session, tokens, first_token):
        """Returns the usage, or None for a refusal."""
        async with self._door:
            if not await self._load(clock, model):
                return None
            await self._until(lambda: self._busy[model] < self.slots)
            self._busy[model] += 1
        self.peak = max(self.peak, self._busy.total())
        self.served.append((clock.now(), session))
        slot, cached = self._take_slot(model, session)
        try:
            if self.latency:
                await clock.sleep(self.latency())
            else:
                async with self._reader:
                    await clock.sleep((tokens - cached) / self.speed + 0.02)
            self.read += tokens - cached
            self._sizes[session] = tokens
            if self.streams:
                first_token()
            await clock.sleep(self.decode)
            first_token()
        finally:
            slot.busy, slot.used = False, clock.now()
            self._busy[model] -= 1
            self._freed.set()
        usage = {"prompt_tokens": min(tokens, self.context)}
        return usage | ({"cached_tokens": cached} if self.counts else {})

    async def _until(self, condition):
        while not condition():
            self._freed.clear()
            await self._freed.wait()

    async def _load(self, clock, model):
        if model in self.loaded:
            return True
        if len(self.loaded) >= self.fits:
            if self.refuses and self._busy[self.loaded[0]]:
                self.refusals += 1
                return False
            await self._until(lambda: not self._busy[self.loaded[0]])
            self._slots.pop(self.loaded.pop(0), None)
            self.swaps += 1
        await clock.sleep(self.load)
        self.loaded.append(model)
        return True

    def _take_slot(self, model, session):
        idle = [slot for slot in self._slots[model] if not slot.busy]
        alike = [slot for slot in idle if slot.holds and self.shared]
        own = [slot for slot in idle if slot.holds == session]
        slot = (own or alike or [min(idle, key=lambda slot: slot.used)])[0]
        is_warm = self.caches and (own or session in self._parked)
        cached = self._sizes.get(session, 0) if is_warm else self.shared * bool(slot.holds)
        if not own:
            parked = [each for each in (*self._parked, slot.holds) if each not in (None, session)]
            self._parked = (
                parked[len(parked) - self.parked :] if self.parked < len(parked) else parked
            )
        slot.holds, slot.busy = session, True
        return slot, cached


class Agents:
    """opencode, as far as a model server sees it."""

    def __init__(self, monkeypatch, server, options=AUTO, seed=0, header_timeout=300, machine=None):
        async def at_once(function, *arguments):
            return function(*arguments)

        monkeypatch.setattr(asyncio, "to_thread", at_once)
        monkeypatch.setattr(servers, "discover", server.discover)
        self.server, self.shim, self.seed = server, Shim(options, machine), seed
        self.clock, self.header_timeout = self.shim.machine.clock, header_timeout
        self.timeouts, self.waits = 0, defaultdict(list)
        self.once = 0
        """The tokens that reading each conversation once would take."""

    def notes(self):
        return self.shim.machine.services.models.notes()

    async def run(self, *conversations):
        """Returns the seconds until all have ended."""
        began, ended = self.clock.now(), []
        tasks = asyncio.gather(*conversations)
        tasks.add_done_callback(lambda _: ended.append(self.clock.now()))
        await self.clock.advance(10**4, until=tasks.done)
        tasks.result()
        self.clock.time = ended[0]
        return ended[0] - began

    async def talk(self, lineage, requests=7, tool=0.2, tokens=5000, model="m", after=0):
        draw = random.Random(f"{self.seed} {lineage}").uniform
        await self.clock.sleep(after + draw(0, 0.1))
        for step in range(requests):
            size, is_last = tokens + 40 * step, step == requests - 1
            while not await self._request(
                lineage, model, size, step == 0 == len(lineage) - 1, not is_last
            ):
                await self.clock.sleep(2)
            if not is_last:
                await self.clock.sleep(tool * draw(0.5, 1.5))
        self.once += size

    def subagents(self, count, models="m", **more):
        return [
            self.talk(["root", f"child {n}"], model=models[n % len(models)], **more)
            for n in range(count)
        ]

    async def _request(self, lineage, model, tokens, prompted, calls_tools):
        text = {"words": round(tokens / WORD)}
        work = self.shim.request(lineage, model=model, text=text, prompted=prompted)
        began = self.clock.now()
        await work
        self.waits[lineage[-1]].append(self.clock.now() - began)

        def first_token():
            self.clock.cancel(timeout)
            self.shim.update(work, responding=True)

        serving = self.server.serve(self.clock, model, lineage[-1], tokens, first_token)
        task = asyncio.create_task(serving)
        timeout = self.clock.call_later(self.header_timeout, task.cancel)
        await asyncio.wait([task])
        self.clock.cancel(timeout)
        if task.cancelled():
            self.timeouts += 1
            reply = {}
        elif usage := task.result():
            reply = {"usage": usage, "callsTools": calls_tools}
        else:
            reply = {"status": 507, "error": "no room"}
        await self.shim.ask("_host.finish", id=work.id, outcome=reply)
        return "usage" in reply
