"""driver.py SETTINGS: the Python client, steered through stdin as `Driver` in links.py says."""

import asyncio
import json
import sys
import time
from itertools import count

import opencode_permits as permits

settings = json.loads(sys.argv[1])

now, readings = time.time, count()
time.time = lambda: now() + settings["clockStep"] * next(readings)


async def work(name):
    try:
        async with permits.pool("p", limit=1, ttl=settings["ttl"], label=name):
            print(name, "started", flush=True)
            await asyncio.Future()
    except permits.PermitsError as error:
        print(name, error, flush=True)


async def main():
    tasks = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        verb, name = line.split()
        if verb == "end":
            tasks[name].cancel()
        else:
            tasks[name] = asyncio.create_task(work(name))


asyncio.run(main())
