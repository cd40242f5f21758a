"""A machine whose commands are functions of time, and an observer that knows no ledger."""

import asyncio
import random
from dataclasses import dataclass, field

from opencode_permits._machine.costs import MB, Use
from opencode_permits._machine.reading import Reading
from opencode_permits._machine.system.source import Sample
from opencode_permits._machine.trees import Tree
from tests.harness.probe import peak
from tests.harness.simulation import EmptyComputer, Machine, Shim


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
    leases: list = field(default_factory=list)
    began: float | None = None
    ended: float = float("inf")

    @property
    def waited(self):
        return self.began - self.asked


class Computer(EmptyComputer):
    def __init__(self, megabytes=16_000, cores=64, store_file=None):
        self.megabytes, self.cores = megabytes, cores
        self.others = 0
        self.pressure = None
        self.jobs = []
        self.looks = 0
        self.answers = asyncio.Event()
        self.answers.set()
        self.machine = Machine(store_file, computer=self)
        self.clock = self.machine.clock
        self.pass_time = self.machine.pass_time

    def restart_sidecar(self):
        self.machine = Machine(computer=self)
        self.machine.clock.time = self.clock.time
        self.clock, self.pass_time = self.machine.clock, self.machine.pass_time

    def shim(self, under=(), **options):
        return Shim(options, self.machine, under)

    def run(self, shim, line, program, session="root"):
        job = Job(program, self.clock.now())
        job.call = shim.shell([session], line)
        job.leases = [*shim.ancestors, job.call.id]
        job.call.add_done_callback(lambda call: call.exception() or self._start(job))
        self.jobs.append(job)
        return job

    def run_many(self, shim, count, program, line="hog {}.dat"):
        return [self.run(shim, line.format(n), program) for n in range(count)]

    async def finish(self, jobs, within=3000):
        def over():
            return all(job.ended <= self.clock.now() for job in jobs)

        deadline = self.clock.now() + within
        while not over():
            assert self.clock.now() < deadline, "a command never started"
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
        job.ended = job.began + job.program.seconds
        self.clock.call_at(job.began + 0.01 if job.program.detaches else job.ended, job.call.end)

    def _alive(self, at, jobs):
        alive = (job for job in jobs if job.began is not None and job.began <= at < job.ended)
        return [(job, job.program.use(at - job.began)) for job in alive]

    async def look(self):
        await self.answers.wait()
        self.looks += 1
        alive = self._alive(self.clock.now(), self.jobs)
        trees = [Tree(tuple(job.leases), True, 1, use) for job, use in alive]
        free = (self.megabytes - self.others) * MB - sum(tree.use.memory for tree in trees)
        return Sample(Reading(self.megabytes * MB, int(free), self.cores, self.pressure), trees)
