"""The note for the model that comes with a call's admission."""

import pytest

from tests.harness.simulation import Shim, on_a_loop, settle
from tests.machine.computer import Computer, Program

POOL = {"pools": {"builds": {"concurrency": 1, "tools": ["shell"]}}}
NOTE = (
    "[opencode-permits] This call waited {}, and then ran as usual."
    " You need not try it again because of the wait."
)


@pytest.mark.parametrize(
    ("seconds", "note"),
    [(9.9, None), (135, NOTE.format("2m15s for room in the pool `builds`"))],
)
@on_a_loop
async def test_only_a_wait_of_ten_seconds_is_told(seconds, note):
    shim = Shim(POOL)
    holder, waiter = shim.shell(["a"], "make secret"), shim.shell(["b"], "make")
    await shim.pass_time(seconds)
    holder.end()
    assert [(await holder).note, (await waiter).note] == [None, note]


@on_a_loop
async def test_the_waits_of_all_its_stages_are_added_up():
    computer = Computer()
    shim = computer.shim(machine={"memory": "1000MB"}, tool={"concurrency": 1})
    await computer.finish([computer.run(shim, "hog", Program(800, 12))])
    computer.run(shim, "hog", Program(800, 12), "other")
    await settle()
    computer.run(shim, "sleep 7", Program(1, 7, cores=0))
    job = computer.run(shim, "hog", Program(800, 1))
    await computer.finish([job])
    causes = f"{job.waited:.1f}s for other tool calls of its step and memory"
    assert job.call.result().note == NOTE.format(causes)


@pytest.mark.parametrize(
    ("held", "note"), [(False, NOTE.format("30.0s for a permit")), (True, None)]
)
@on_a_loop
async def test_time_under_an_earlier_sidecar_counts_unless_the_call_was_running(held, note):
    fact = {"kind": "call", "lineage": ["root"], "tool": "shell"}
    begun = Shim(POOL).ask("_host.begin", ticket=1, held=held, fact=fact, waitedMs=30_000)
    assert (await begun).note == note
