"""The same day of commands under `auto` and with no limit, on cores that they really share.

Commands name a timeout but are never ended by it, so that both sides do the same work.
"""

import random
from dataclasses import replace
from math import inf
from statistics import mean

import pytest

from tests.harness.simulation import on_a_loop, seeds
from tests.machine.computer import Computer, Program

SHORT = 5
CORES = [2, 4, 16, 64, *(pytest.param(cores, marks=pytest.mark.slow) for cores in (8, 32))]


class SharedCores(Computer):
    """While busy programs want more cores than there are, they all slow down alike."""

    _speed, _since = 1, 0

    def _start(self, job):
        self._catch_up()
        job.began, job.left = self.clock.now(), job.program.seconds
        self._plan()

    def _running(self):
        return [job for job in self.jobs if job.began is not None and job.ended == inf]

    def _catch_up(self):
        elapsed, self._since = self.clock.now() - self._since, self.clock.now()
        for job in self._running():
            job.left -= elapsed * (self._speed if job.program.cores else 1)

    def _plan(self):
        running = self._running()
        self._speed = self.cores / max(sum(job.program.cores for job in running), self.cores)
        for job in running:
            self.clock.cancel(job.alarm)
            left = max(job.left, 0) / (self._speed if job.program.cores else 1)
            job.alarm = self.clock.call_later(left, lambda job=job: self._finish(job))

    def _finish(self, job):
        self._catch_up()
        job.ended = self.clock.now()
        job.call.end()
        self._plan()


def kinds_of_a_day(chance, cores):
    def some(count, megabytes, seconds, choices):
        spans = megabytes, seconds
        return [
            Program(*(chance.uniform(*span) for span in spans), chance.choice(choices))
            for _ in range(count)
        ]

    return [
        *some(6, (10, 300), (0.3, SHORT / 1.2), [0, 1, 1]),
        *some(2, (200, 600), (10, 20), [1, cores / 2]),
        *some(2, (300, 900), (25, 40), [cores]),
    ]


def calls_of_a_day(chance, kinds, most_cores):
    """In bursts of one kind. Taken at their times alone, they never want over `most_cores`."""
    calls, at = [], 0
    while (at := at + chance.expovariate(0.5)) < 60:
        number = chance.randrange(len(kinds))
        for _ in range(chance.choice([1, 1, 2, 4])):
            program = replace(
                kinds[number], seconds=kinds[number].seconds * chance.uniform(0.8, 1.2)
            )
            wanted = sum(other.cores for began, _, other in calls if began + other.seconds + 1 > at)
            if wanted + program.cores <= most_cores:
                calls.append((at, number, program))
    return calls


async def times_to_finish(cores, kinds, calls, **options):
    computer = SharedCores(megabytes=64_000, cores=cores)
    shim = computer.shim(**options)

    def run(number, program):
        return computer.run(shim, f"kind{number} a.dat", program, f"agent{number % 3}", timeout=120)

    for number, program in list(enumerate(kinds))[::2]:  # The other half stay unknown.
        await computer.finish([run(number, program)])
    began, jobs = computer.clock.now(), []
    for at, number, program in calls:
        await computer.pass_time(began + at - computer.clock.now())
        jobs.append(run(number, program))
    await computer.finish(jobs)
    return [job.ended - job.asked for job in jobs], max(job.ended for job in jobs) - began


async def both_sides(cores, crowding, seed):
    chance = random.Random(f"{cores} {crowding} {seed}")
    kinds = kinds_of_a_day(chance, cores)
    calls = calls_of_a_day(chance, kinds, cores * crowding)
    sides = [await times_to_finish(cores, kinds, calls, auto=auto) for auto in (True, False)]
    return [program for *_, program in calls], *sides


@pytest.mark.parametrize("seed", seeds(quick=1, slow=5))
@pytest.mark.parametrize("cores", CORES)
@on_a_loop
async def test_with_room_to_spare_no_command_is_a_second_later(cores, seed):
    _, (ours, _), (plain, _) = await both_sides(cores, 1, seed)
    assert max(a - b for a, b in zip(ours, plain, strict=True)) <= 1


@pytest.mark.parametrize("seed", seeds(quick=1, slow=5))
@pytest.mark.parametrize("cores", CORES)
@on_a_loop
async def test_on_a_crowded_machine_nothing_is_worse(cores, seed):
    programs, (ours, our_total), (plain, plain_total) = await both_sides(cores, 6, seed)
    delays = [a - b for a, b, p in zip(ours, plain, programs, strict=True) if p.seconds <= SHORT]
    assert max(delays) <= 1
    assert mean(ours) <= 1.001 * mean(plain)  # A single wait of a second can tip it.
    assert our_total <= 1.1 * plain_total
