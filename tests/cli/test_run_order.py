"""`run --priority` and `--label`."""


def test_a_higher_priority_goes_first_and_equals_in_the_order_of_arrival(running, probe):
    holder = running.connect()
    holder.hold("holder")
    flags = {"a": ["--priority", "low"], "b": [], "c": ["--priority", "high"], "d": []}
    runs = []
    for name, more in flags.items():
        argv = "run", "--pool", "p", "--label", f"job {name}", *more, "--", *probe.argv(name, 0)
        runs.append(running.spawn(*argv))
        waiting = running.await_counts(waiting=len(runs))["waiting"]
    assert [waiter["label"] for waiter in waiting] == ["job c", "job b", "job d", "job a"]
    holder.call("lease.release", id="holder")
    assert [run.wait() for run in runs] == [0] * 4
    assert probe.started == list("cbda")


def test_an_unknown_priority_is_a_usage_error(sidecar):
    done = sidecar.cli("run", "--priority", "urgent", "--", "true", check=False)
    assert (done.returncode, "'high', 'normal', 'low'" in done.stderr) == (2, True)
