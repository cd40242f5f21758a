"""A machine whose commands are functions of time, and an observer that knows no ledger."""

import asyncio
import random
from dataclasses import dataclass, field
from math import inf

from opencode_permits._machine.costs import MB, Use
from opencode_permits._machine.expectations import Costs
from opencode_permits._machine.names import Name
from opencode_permits._machine.reading import Reading
from opencode_permits._machine.system.source import Sample
from opencode_permits._machine.trees import Child, Tree
from tests.harness.probe import peak
from tests.harness.simulation import PID, EmptyComputer, Machine, Shim, TestClock


@dataclass
class Program:
    """It idles for `delay`, grows to `megabytes` over `rise`, and ends after `seconds`."""

    megabytes: float = 400
    seconds: float = 4
    cores: float = 1
    delay: float = 0
    rise: float = 0.1
    detaches: bool = False
    """Its call returns at once, as with `&`."""
    ignores_term: bool = False

    def use(self, age):
        if age < self.delay:
            return Use(5 * MB, 0)
        return Use(self.megabytes * MB * min((age - self.delay) / self.rise, 1), self.cores)


@dataclass
class Fitful(Program):
    """It shows a whole core in this `share` of the looks, and none in the others."""

    share: float = 0
    seed: int = 0

    def use(self, age):
        is_running = random.Random(f"{self.seed} {age}").random() < self.share
        return super().use(age)._replace(cores=int(is_running))


@dataclass(eq=False)
class Job:
    program: Program
    asked: float
    timeout: float = inf
    tool: str = "shell"
    leases: list = field(default_factory=list)
    began: float | None = None
    ended: float = inf
    pauses: list = field(default_factory=list)
    """Each is a start and an end."""
    fate: str = "finished"
    alarm: object = None

    @property
    def waited(self):
        return self.began - self.asked

    @property
    def is_paused(self):
        return bool(self.pauses) and self.pauses[-1][1] == inf

    def age(self, at):
        """Without the time for which it was paused."""
        return at - self.began - sum(min(to, at) - since for since, to in self.pauses if since < at)


class Computer(EmptyComputer):
    def __init__(self, megabytes=16_000, cores=64, store_file=None):
        self.megabytes, self.cores = megabytes, cores
        self.others = 0
        self.pressure = None
        self.swap = 0
        self.jobs = []
        self.looks = 0
        self.offered = set()
        self.missing = set()
        self.answers = asyncio.Event()
        self.answers.set()
        self.machine = Machine(store_file, computer=self)
        self.clock = self.machine.clock
        self.pass_time = self.machine.pass_time

    def restart_sidecar(self, store_file=None):
        clock = TestClock()
        clock.time = self.clock.time
        self.machine = Machine(store_file, computer=self, clock=clock)
        self.clock, self.pass_time = self.machine.clock, self.machine.pass_time

    def shim(self, under=(), **options):
        return Shim(options, self.machine, under)

    def run(self, shim, line, program, session="root", timeout=None):
        job = Job(program, self.clock.now(), inf if program.detaches else timeout or inf)
        given = {"timeoutMs": timeout * 1000} if timeout else {}
        job.call = shim.begin([session], "call", tool="shell", command=line, **given)
        return self._add(shim, job)

    def use_tool(self, shim, tool, program, suffix=None):
        """`program` is what opencode starts for the call."""
        job = Job(program, self.clock.now(), tool=tool)
        job.call = shim.begin(["root"], "call", tool=tool, suffix=suffix)
        return self._add(shim, job)

    def _add(self, shim, job):
        job.leases = [*shim.ancestors, job.call.id]
        job.call.add_done_callback(lambda call: call.exception() or self._start(job))
        self.jobs.append(job)
        return job

    def run_many(self, shim, count, program, line="hog {}.dat", **more):
        return [self.run(shim, line.format(n), program, **more) for n in range(count)]

    async def finish(self, jobs, within=3000):
        def over():
            return all(job.ended <= self.clock.now() for job in jobs)

        deadline = self.clock.now() + within
        while not over():
            assert self.clock.now() < deadline, "a command never ended"
            await self.pass_time(0.5)
        await self.pass_time(1)

    def peak_megabytes(self, jobs):
        """Memory only grows while a program lives, so the peak is just before some end."""
        moments = [job.ended - 0.001 for job in jobs]
        return max(sum(use.memory for _, use in self._alive(at, jobs)) for at in moments) / MB

    def most_at_once(self, jobs):
        return peak((job.began, job.ended - 0.001) for job in jobs)

    def _start(self, job):
        job.began = self.clock.now()
        if job.program.detaches:
            self.clock.call_later(0.01, job.call.end)
        self._plan_end(job)

    def _plan_end(self, job):
        now = self.clock.now()
        done = inf if job.is_paused else now + job.program.seconds - job.age(now)
        job.fate = "finished" if done <= job.began + job.timeout else "timed out"
        self._end_at(job, min(done, job.began + job.timeout))

    def _end_at(self, job, when):
        self.clock.cancel(job.alarm)
        job.ended, job.alarm = when, self.clock.call_at(when, job.call.end)

    def _alive(self, at, jobs):
        alive = (job for job in jobs if job.began is not None and job.began <= at < job.ended)
        return [(job, job.program.use(job.age(at))) for job in alive]

    # What the sidecar asks of the system, and does to it

    async def free(self):
        used = sum(use.memory for _, use in self._alive(self.clock.now(), self.jobs))
        return int((self.megabytes - self.others) * MB - used)

    async def look(self, hosts):
        await self.answers.wait()
        self.looks += 1
        trees = [self._tree(job, use) for job, use in self._alive(self.clock.now(), self.jobs)]
        trees = [tree for tree in trees if not tree.child or tree.child.of in hosts]
        memory = self.megabytes * MB, await self.free()
        return Sample(Reading(*memory, self.cores, self.pressure, self.swap * MB), trees)

    def _tree(self, job, use):
        use = Use(use.memory, 0) if job.is_paused else use
        if job.tool == "shell":
            return Tree(tuple(job.leases), True, 1, use, (job,))
        child = Child(PID, self.clock.now() - job.began, job.tool == "grep")
        return Tree((f"child {id(job)}",), False, 1, use, child=child)

    async def all_exist(self, identity, path):
        return self.missing.isdisjoint(identity.files)

    def keep_paused(self, processes):
        self.resume([job for job in self.jobs if job not in processes])
        for job in processes:
            if not job.is_paused and job.ended > self.clock.now():
                job.pauses.append((self.clock.now(), inf))
                self._plan_end(job)
        return True

    def resume(self, processes):
        for job in (job for job in processes if job.is_paused):
            job.pauses[-1] = job.pauses[-1][0], min(self.clock.now(), job.ended)
            if job.ended > self.clock.now():
                self._plan_end(job)

    def end(self, processes, *, by_force):
        for job in processes:
            is_deaf = job.is_paused or job.program.ignores_term
            if job.ended > self.clock.now() and (by_force or not is_deaf):
                job.fate = "killed" if by_force else "stopped"
                self._end_at(job, self.clock.now())

    def offer_to_kernel(self, processes):
        self.offered.update(processes)


def teach(store, kind, repository, *runs):
    """Store costs as a sidecar does that has seen these runs."""
    costs, name = Costs(store), Name(kind, str(repository))
    costs.confirm(name)
    for run in runs:
        costs.learn(name, run, run.seconds)
