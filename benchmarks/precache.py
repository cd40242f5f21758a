"""What the shared base context saves, and what it costs."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from tests.harness.hosts import provider
from tests.harness.llama import LlamaServer
from tests.harness.prompt_cache import NOTES, AnthropicCache, shared_share

from .lab import lab

ON = {"auto": False, "precache": {"files": ["notes.md"]}}
AGENTS = "general", "explore"
# As many rules as a .gitignore that was made from a template.
RULES = "*.log\n" + "".join(f"*.kind{n}\ncache{n}/\n/local{n}\n" for n in range(50))
LAYOUTS = {
    "in one folder": lambda n: f"data/file{n}.py",
    "spread out": lambda n: f"pkg{n // 2500}/mod{n // 500 % 5}/file{n}.py",
    "mostly ignored": lambda n: f"file{n}.log" if n % 100 else f"file{n}.py",
}


def setups(**config):
    """Without the plugin, the same 20 kB reach every agent the usual way, as AGENTS.md."""
    for name, options, file in (("plain", None, "AGENTS.md"), ("precache", ON, "notes.md")):
        with lab() as it:
            host = it.host(options, **{key: make(it) for key, make in config.items()})
            (host.project / file).write_text(NOTES)
            yield name, it, host.start()


def in_sequence(it, host):
    children = [it.model.script() for _ in AGENTS]
    parent = it.model.script(
        *([host.subagent(*pair)] for pair in zip(children, AGENTS, strict=True))
    )
    host.turn(parent)
    return [it.model.of(prompt)[0] for prompt in (parent, *children)]


def prefix():
    for name, it, host in setups():
        parent, *children = in_sequence(it, host)
        shares = (
            f"{a} {shared_share(parent, c):.0%}" for a, c in zip(AGENTS, children, strict=True)
        )
        yield f"{name}: first requests repeat the parent's for " + ", ".join(shares)


def llama_cache():
    """Each request goes to the real server for its usage, and the script then answers it."""
    for name, it, host in setups():
        with LlamaServer(it.folder / "llama.log", 65_536) as server:

            def serve(exchange, it=it, server=server):
                changed = {
                    "stream": False,
                    "stream_options": None,
                    "max_tokens": 1,
                    "max_completion_tokens": 1,
                }
                exchange.usage = server.ask("/v1/chat/completions", exchange.body | changed)[
                    "usage"
                ]
                it.model.follow_script(exchange)

            it.model.serve = serve
            usages = [child.usage for child in in_sequence(it, host)[1:]]
        yield f"{name}: cached_tokens " + ", ".join(
            f"{agent} {usage['prompt_tokens_details']['cached_tokens']} of {usage['prompt_tokens']}"
            for agent, usage in zip(AGENTS, usages, strict=True)
        )


def anthropic_cache():
    anthropic = {"provider": lambda it: {"fake": provider(it.model.url, "@ai-sdk/anthropic")}}
    for name, it, host in setups(**anthropic):
        AnthropicCache(it.model, prefill_seconds=3)
        children = [it.model.script() for _ in range(20)]
        host.turn(
            it.model.script([host.subagent(c, AGENTS[n % 2]) for n, c in enumerate(children)])
        )
        usages = [it.model.of(child)[0].usage for child in children]
        read = [usage["cache_read_input_tokens"] for usage in usages]
        share = sum(read) / (sum(read) + sum(usage["input_tokens"] for usage in usages))
        hits = sum(map(bool, read))
        yield f"{name} (simulated): {hits} of 20 hit, {share:.0%} of their tokens read"


def timed(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1e3


def plant(project, path_of):
    project.mkdir(exist_ok=True)
    (project / "notes.md").write_text(NOTES[:8000])
    (project / ".gitignore").write_text(RULES)
    for n in range(100_000):
        file = project / path_of(n)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def track(project):
    for command in (["init", "--quiet"], ["add", "."]):
        subprocess.run(["git", "-C", project, *command], check=True)


def attach(it, project):
    client = it.sidecar.connect()
    client.call("_host.attach", project=str(project), options=ON, ancestors=[])
    return client


def rebuild(it, project):
    """After one new file, while another client keeps asking the sidecar for something else."""
    client, other = attach(it, project), it.sidecar.connect()
    answers, others = [], []
    client.call("_host.base")
    (project / f"a-new-file-{time.time_ns()}").touch()
    with ThreadPoolExecutor() as threads:
        took = threads.submit(timed, lambda: answers.append(client.call("_host.base")))
        while not took.done():
            others.append(timed(lambda: other.call("lease.renew", ids=[])))
            time.sleep(0.01)
    outcome = f"{took.result():.0f} ms" if answers[0]["text"] else "no block"
    return f"{outcome}; another client's slowest call {max(others):.0f} ms"


def big_tree():
    for layout, path_of in LAYOUTS.items():
        with lab() as it:
            it.sidecar.start()
            project = it.folder / "big"
            plant(project, path_of)
            yield f"rebuild, {layout}, no repository: {rebuild(it, project)}"
            track(project)
            yield f"rebuild, {layout}, in a repository: {rebuild(it, project)}"
    yield check_for_changes()


def check_for_changes():
    with lab() as it:
        host = it.host(ON)
        plant(host.project, LAYOUTS["spread out"])
        track(host.project)
        time.sleep(2.5)  # what is newer than this is read again, not just stat'ed

        it.sidecar.start()
        client = attach(it, host.project)
        since = client.call("_host.base")["snapshot"]
        check = median(timed(lambda: client.call("_host.base", since=since)) for _ in range(200))

        children = [it.model.script() for _ in range(30)]
        parent = it.model.script(*([host.subagent(child)] for child in children))
        host.start().turn(parent)
        steps = zip(it.model.of(parent), children, strict=False)
        start = median(it.model.of(child)[0].began - step.ended for step, child in steps) * 1e3
        share = f"{check / (start - check):.1%} on top of the rest"
        return f"check over the socket: {check:.1f} ms, {share} of a {start:.0f} ms subagent start"
