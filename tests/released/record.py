"""Records what a release stored, and the shape of its public interface, in this folder.

It is written for 0.2.0. Run it from the root of a checkout of that release, with that checkout's
Python and a Valkey: `PYTHONPATH=. scripts/offline .venv/bin/python THIS_FILE`.
"""

import asyncio
import json
import runpy
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from opencode_permits._limits.loaded import Capacity, Loaded
from opencode_permits._sources import model_servers
from tests.simulation.computer import Computer, Program
from tests.simulation.stand_ins import settle
from tests.simulation.test_learning import ADAPTIVE, answer, burst, learn_a_cap_of_three

from tests.harness.kv_cache import OVERFLOW
from tests.harness.sidecar import Sidecar
from tests.harness.valkey import Valkey

HERE = Path(__file__).parent


async def learn(file):
    """Through the sidecar's real methods, on a simulated clock and machine."""
    computer = Computer(store_file=file)
    job = computer.run(computer.shim(auto=True), "cargo build", Program(1200, 30, cores=2))
    await computer.finish([job])

    shim = computer.shim(**ADAPTIVE)
    await learn_a_cap_of_three(shim, account="aa")
    answer(shim, await after(shim.request(["s3"], account="aa")))
    quota = {"x-ratelimit-limit-requests": "50", "x-ratelimit-remaining-requests": "43"}
    quota["x-ratelimit-reset-requests"] = "60s"
    answer(shim, *await burst(shim, 1, provider="q"), headers=quota)

    model_servers.discover = lambda *_, **__: Loaded(Capacity(5000, 4))
    local = computer.shim(auto=True)
    local.finish(await after(local.request(["l"], provider="local")), error=json.dumps(OVERFLOW))

    one = computer.shim(models={"o": {"concurrency": 1}})
    lineages = ["first"], ["busy", "child"], ["busy"], ["other"]
    requests = [one.request(lineage, provider="o") for lineage in lineages]
    await computer.pass_time(20)
    for request in requests[0], requests[2], requests[3]:
        request.end()
        await settle()
    one.request(["other"], provider="o")
    one.request(["busy"], provider="o")
    requests[1].end()

    await computer.machine.run("builds", ttlMs=60_000)
    computer.machine.run("builds")
    await computer.pass_time(61)
    computer.machine.store.close()


async def after(work):
    await work
    return work


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    sidecar, server = Sidecar(folder), Valkey(folder / "valkey")
    try:
        sidecar.home.mkdir(parents=True, exist_ok=True)
        asyncio.run(learn(sidecar.home / "store.sqlite"))
        gpu = {"tools": ["x"], "concurrency": 1, "scope": "shared"}
        options = {"shared": {"url": server.url}, "pools": {"gpu": gpu}}
        config = {"plugin": [["opencode-permits", options]]}
        (folder / "opencode.json").write_text(json.dumps(config))
        sidecar.cli("run", "--pool", "gpu", "--", "true")
        sidecar.cli("limit", "builds", 2)
        sidecar.cli("limit", "subagent:machine", 0)
        sidecar.cli("stop")
    finally:
        sidecar.close()
        server.kill()
    shutil.copyfile(sidecar.home / "overrides.json", HERE / "overrides.json")
    with closing(sqlite3.connect(sidecar.home / "store.sqlite")) as database:
        [version] = database.execute("PRAGMA user_version").fetchone()
        head = f"-- The shared server was {server.url}", f"PRAGMA user_version = {version};"
        (HERE / "store.sql").write_text("\n".join([*head, *database.iterdump(), ""]))

interface = runpy.run_path(str(HERE / "interface.py"))["interface"]()
(HERE / "interface.txt").write_text("\n".join([*sorted(interface), ""]))
