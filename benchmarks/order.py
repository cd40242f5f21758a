"""Who waits for whom, on a real host whose model takes three requests at once."""

import time
from itertools import pairwise
from statistics import median

from tests.harness.hosts import V2, Server
from tests.harness.wait import until

from .lab import lab

CAP = {"models": {"fake": {"concurrency": 3}}}
SECONDS = 1.0


def slow_down(model):
    def serve(exchange):
        time.sleep(SECONDS)
        model.follow_script(exchange)

    model.serve = serve


def worker(it, host, requests):
    """The prompt of an agent that reads a file between its requests."""
    (host.project / "notes").write_text("notes")
    return it.model.script(*[[host.read(host.project / "notes")]] * (requests - 1))


def subagent_gaps():
    """A provider drops a cached prompt some minutes after its last use."""
    with lab() as it:
        host = it.host(CAP).start()
        host.turn(it.model.script())
        slow_down(it.model)
        children = [worker(it, host, requests=4) for _ in range(60)]
        began = time.monotonic()
        host.begin(it.model.script([host.subagent(child) for child in children])).result()
        took = time.monotonic() - began
        pairs = [pair for child in children for pair in pairwise(it.model.of(child))]
        gaps = [later.began - earlier.ended for earlier, later in pairs]
        assert (len(gaps), it.model.peak()) == (180, 3)
    yield (
        f"60 subagents of 4 requests: the longest gap between one's requests {max(gaps):.1f} s,"
        f" the median {median(gaps):.1f} s, all done in {took:.0f} s"
    )


def one_question():
    def subagents(it, host):
        children = [worker(it, host, requests=3) for _ in range(24)]
        host.begin(it.model.script([host.subagent(child) for child in children]))
        return 24

    def sessions(it, host):
        for _ in range(30):
            host.begin(worker(it, host, requests=8))
        return 30

    for name, crowd, options in (
        ("another window's 24 subagents", subagents, CAP),
        ("30 batch sessions", sessions, CAP),
        ("30 batch sessions of low priority", sessions, CAP | {"priority": "low"}),
    ):
        with lab() as it:
            passed, seconds = ask_behind(it, crowd, options)
        yield f"behind {name}: {passed} requests went first, and it waited {seconds:.1f} s"


def ask_behind(it, crowd, options):
    server = Server(V2, it.sidecar)
    person, busy = (it.host(each, server=server).start() for each in (CAP, options))
    for host in (person, busy):
        host.turn(it.model.script())
    slow_down(it.model)
    size = crowd(it, busy)
    it.sidecar.await_counts(waiting=size - 3)
    question, session = it.model.script(), person.new_session()
    asked = time.time()
    person.begin(question, session)
    [sent] = until(lambda: it.model.of(question), 120)
    return sum(asked < other.began < sent.began for other in it.model.exchanges), sent.began - asked
