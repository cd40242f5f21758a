"""What a long queue of sessions costs the sidecar, and its other clients."""

import asyncio
import time
from itertools import count

from .lab import lab
from .speed import acquire, dial, frame, timed

HOLDERS, WAITERS, SECONDS = 40, 1000, 20
OPTIONS = {"auto": False, "pools": {"builds": {"concurrency": HOLDERS, "commands": ["cargo *"]}}}


async def shim(socket, hand_offs):
    """As the real one does, it renews all its work twice a second."""
    numbers, live = count(), []

    async def begin():
        live.append(id := str(next(numbers)))
        command = f"cd crates/{id} && cargo test | tail"
        fact = {"kind": "call", "lineage": [f"ses_{id}"], "tool": "shell", "command": command}
        ticket = time.time() * 1000
        await socket.send(frame("_host.begin", id=id, ticket=ticket, held=False, fact=fact))

    await socket.send(frame("_host.attach", project="/app", options=OPTIONS, ancestors=[]))
    for _ in range(HOLDERS + WAITERS):
        await begin()
    while True:
        await asyncio.sleep(0.5)
        await socket.send(frame("lease.renew", ids=live))
        if hand_offs:
            await socket.send(frame("lease.release", id=live.pop(0)))
            await begin()


async def measure(sidecar, hand_offs):
    async def read(socket):
        async for _ in socket:
            pass

    async with dial(sidecar) as busy, dial(sidecar) as other:
        tasks = asyncio.create_task(shim(busy, hand_offs)), asyncio.create_task(read(busy))
        await asyncio.to_thread(sidecar.await_counts, waiting=WAITERS)
        # The other client goes first, so that it meets the toasts. Its own cost is left out.
        began, delays = time.monotonic(), []
        while time.monotonic() < began + SECONDS:
            delays.append(await timed(other, acquire("a"), frame("lease.release", id="a")))
            await asyncio.sleep(0.097)  # out of step with the sidecar's own timers
        before = sum(sidecar.process.cpu_times()[:2])
        await asyncio.sleep(SECONDS)
        share = (sum(sidecar.process.cpu_times()[:2]) - before) / SECONDS
        for task in tasks:
            task.cancel()
    return share, max(delays)


def waiting():
    for name, hand_offs in (("standing still", False), ("two hand-offs a second", True)):
        with lab() as it:
            it.sidecar.start()
            share, delay = asyncio.run(measure(it.sidecar, hand_offs))
        yield (
            f"{WAITERS:,} sessions behind {HOLDERS}, {name}: {share:.1%} of a core (goal: 5%);"
            f" another client's slowest acquire + release {delay * 1000:.1f} ms (goal: 20)"
        )
