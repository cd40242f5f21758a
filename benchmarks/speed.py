"""What the sidecar costs. The two sides of each ratio take turns within one run."""

import asyncio
import json
import shutil
import subprocess
import sys
import time
from statistics import median

import psutil
from websockets.asyncio.client import connect

from .lab import lab
from .ratios import against

ECHO = """import asyncio, websockets.asyncio.server as ws
async def echo(socket):
    async for frame in socket: await socket.send(frame)
async def main():
    async with ws.serve(echo, "127.0.0.1", 0, compression=None) as server:
        print(server.sockets[0].getsockname()[1], flush=True); await asyncio.Future()
asyncio.run(main())"""


def start_echo(it):
    """The URL of a bare websockets server, which ends with the lab."""
    argv = [sys.executable, "-c", ECHO]
    server = subprocess.Popen(argv, stdout=subprocess.PIPE, env=it.sidecar.env)
    return f"ws://127.0.0.1:{int(server.stdout.readline())}"


def frame(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def acquire(id, pool="p"):
    return frame("lease.acquire", id=id, pools=[{"name": pool, "limit": 1}], ttlMs=600_000)


def dial(sidecar):
    headers = {"Authorization": f"Bearer {sidecar.endpoint['token']}"}
    return connect(
        sidecar.endpoint["url"], additional_headers=headers, compression=None, proxy=None
    )


async def timed(socket, *frames, answers=None):
    began = time.perf_counter()
    for each in frames:
        await socket.send(each)
        for _ in range(answers or 1):
            await socket.recv()
    return time.perf_counter() - began


def round_trip():
    async def measure(sidecar, echo):
        frames = acquire("a"), frame("lease.release", id="a")
        bare = connect(echo, compression=None, proxy=None)
        async with dial(sidecar) as ours, bare as theirs:
            return [
                [await timed(socket, *frames) for socket in (ours, theirs)] for _ in range(5000)
            ]

    with lab() as it:
        it.sidecar.start()
        pairs = asyncio.run(measure(it.sidecar, start_echo(it)))
    yield "acquire + release, two bare echoes: " + against(*zip(*pairs, strict=True), "2x")


def hand_over():
    """From one command's last act to the next one's first, with each a process of its own."""
    if not shutil.which("sem"):
        yield "skipped: needs GNU parallel"
        return

    def gaps(it, name, wrapper):
        log = it.folder / name
        stamp = f"date +%s.%N >> {log}"
        job = f"{stamp}; until [ -e {log}.go ]; do sleep 0.1; done; sleep 0.3; {stamp}"
        runs = [
            subprocess.Popen([*wrapper, job], env=it.sidecar.env, stderr=subprocess.DEVNULL)
            for _ in range(12)
        ]
        time.sleep(6)  # until all are in line
        log.with_suffix(".go").touch()
        for run in runs:
            run.wait()
        times = [float(line) for line in log.read_text().split()]
        return [start - end for end, start in zip(times[1::2], times[2::2], strict=False)]

    def grants(it):
        """From a release being sent to another process having its grant."""
        waiter = f"""import time, sys; from tests.harness.sidecar import Client
client = Client({it.sidecar.endpoint})
for _ in sys.stdin:
    asked = client.ask("w"); print(flush=True); client.answer(asked); at = time.time()
    client.call("lease.release", id="w"); print(at, flush=True)"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        holder = it.sidecar.connect()
        with subprocess.Popen([sys.executable, "-c", waiter], **pipes) as other:
            for _ in range(200):
                holder.hold("h")
                other.stdin.write("\n")
                other.stdout.readline()
                released = time.time()
                holder.call("lease.release", id="h")
                yield float(other.stdout.readline()) - released

    with lab() as it:
        it.sidecar.start()
        sem = gaps(it, "sem", ["sem", "--will-cite", "--fg", "--id", "bench", "-j1"])
        run = gaps(it, "run", [it.sidecar.command, "run", "--pool", "bench", "--", "sh", "-c"])
        grant = list(grants(it))
    for name, ours in (
        ("release to the next process's grant", grant),
        ("`run` to the next command", run),
    ):
        a, b = median(ours) * 1e3, median(sem) * 1e3
        yield f"{name}: {a:.2f} ms against sem's {b:.0f} ms: {b / a:.0f}x faster"


def scaling():
    async def fill(socket, size, pool_of):
        pools = {pool_of(n) for n in range(size)}
        for id in range(size + len(pools)):
            await socket.send(acquire(id, pool_of(id % size)))
        for _ in pools:
            await socket.recv()
        await timed(socket, frame("lease.renew", ids=[]))

    async def hand_off(socket, size, pool_of, turn):
        """The holder releases, the next is granted, and a new waiter keeps the line's length."""
        took = await timed(socket, frame("lease.release", id=turn), answers=2)
        pools = len({pool_of(0), pool_of(1)}) > 1
        await socket.send(acquire(turn + size + (size if pools else 1), pool_of(turn % size)))
        await timed(socket, frame("lease.renew", ids=[]))
        return took

    async def measure(big, small, pool_of):
        async with dial(big) as many, dial(small) as few:
            sides = (many, 10_000), (few, 100)
            for socket, size in sides:
                await fill(socket, size, pool_of)
            return [
                [await hand_off(*side, pool_of, turn) for side in sides] for turn in range(2000)
            ]

    for name, pool_of in (("waiters", lambda n: "p"), ("pools", lambda n: f"p{n}")):
        with lab() as big, lab() as small:
            big.sidecar.start(), small.sidecar.start()
            pairs = asyncio.run(measure(big.sidecar, small.sidecar, pool_of))
        yield f"hand-off with 10,000 {name}, with 100: " + against(
            *zip(*pairs, strict=True), "1.5x"
        )


def start():
    imports = """import jsonrpcserver, structlog, websockets.asyncio.server
from pydantic import BaseModel
print(flush=True)"""

    def ours():
        with lab() as it:
            began = time.perf_counter()
            process = it.sidecar.spawn("serve")
            process.stderr.readline()
            it.sidecar.connect().call("lease.acquire", id="a", pools=[{"name": "p", "limit": 1}])
            return time.perf_counter() - began

    def theirs():
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, "-c", imports], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            return time.perf_counter() - began

    pairs = [(ours(), theirs()) for _ in range(15)]
    yield "start to first grant, importing its four libraries: " + against(
        *zip(*pairs, strict=True), "1.5x", "s"
    )


def memory():
    with lab() as it:
        it.sidecar.start()
        process, client = it.sidecar.process, it.sidecar.connect()
        client.hold("warm")
        client.call("lease.release", id="warm")
        time.sleep(1)
        before = sum(process.cpu_times()[:2])
        time.sleep(30)
        spent = sum(process.cpu_times()[:2]) - before
        yield f"idle: {_megabytes(process)} (goal: 60), {spent:.2f} s of CPU in 30 s"
        for id in range(10_001):
            client.socket.send(acquire(id))
        client.call("lease.renew", ids=[])
        yield f"10,000 waiters: {_megabytes(process)} (goal: 120)"
        wrapper = it.sidecar.spawn("run", "--pool", "p", "--", "true")
        wrapper.stderr.readline()
        yield f"a waiting `run`: {_megabytes(psutil.Process(wrapper.pid))} (goal: 35)"


def _megabytes(process):
    return f"{process.memory_info().rss / 1e6:.0f} MB"
