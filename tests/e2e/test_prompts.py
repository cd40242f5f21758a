"""A command holds no pool while the user is asked about it, and waits for its pool afterwards.

The TTL is ten minutes, so a permit that only the TTL would free fails the test.
"""

import json
import shlex
import shutil

import pytest

from tests.harness.hosts import V1, V2, plugin, plugin_path
from tests.harness.wait import until

from .test_upgrade import mark_new_project

OPTIONS = {
    "pools": {"builds": {"concurrency": 1, "commands": ["* build-*"], "scope": "machine"}},
    "lease": {"ttlMs": 600_000},
}
ASK = {"bash": {"*": "allow", "* build-asked*": "ask"}}


def builds(sidecar, kind="leases"):
    """The pool's holders, or its waiters."""
    return [each for each in (sidecar.listing() or {}).get(kind, []) if "builds" in str(each)]


@pytest.fixture
def overtaken(line, start, model, probe, sidecar):
    """Leaves "build-asked" at its prompt, while another window's "build-other" has the pool."""

    def overtaken(call=None, options=OPTIONS, permission=ASK, **config):
        host = start(line, options, permission=permission, **config)
        prompt = model.script([call or line.shell(probe.command("build-asked"))])
        turn = host.begin(prompt)
        turn.prompt, turn.asked = prompt, host.await_prompt(turn.session)
        turn.window = start(line, OPTIONS)
        turn.window.begin(model.script(probe.held_calls(line, ["build-other"])))
        probe.await_started("build-other")
        return host, turn

    return overtaken


@pytest.fixture
def approve(sidecar, probe):
    """Approves, and returns once the command is waiting, or has started when it should not."""

    def approve(host, turn, decision="once", waiting=1):
        host.reply(turn.session, turn.asked, decision)
        until(lambda: len(builds(sidecar, "waiting")) == waiting or "build-asked" in probe.started)

    return approve


@pytest.mark.main
def test_an_open_prompt_blocks_nobody_and_the_limit_holds_after_it(
    line, overtaken, approve, model, probe, sidecar
):
    host, turn = overtaken()
    later = turn.window.begin(model.script([line.shell(probe.command("build-later"))]))
    sidecar.await_counts(waiting=1)
    approve(host, turn, waiting=2)
    probe.let_go()
    turn.result(60)
    later.result(60)
    assert (probe.started, probe.peak()) == (["build-other", "build-asked", "build-later"], 1)
    sidecar.await_empty()


def test_control_a_command_that_no_pool_matches_starts_when_it_is_approved(
    overtaken, approve, probe
):
    approve(*overtaken(options={}))
    assert probe.peak() == 2


def test_the_wait_does_not_count_against_the_commands_timeout(
    line, overtaken, approve, model, probe, sidecar
):
    tool, arguments = line.shell(probe.command("build-asked") + " && echo finished well")
    host, turn = overtaken((tool, arguments | {"timeout": 3000}))
    approve(host, turn)
    until(lambda: builds(sidecar, "waiting")[0]["ageMs"] > 3500)
    probe.let_go()
    turn.result(60)
    assert model.results(turn.prompt)[0].strip() == "finished well"


def test_the_call_keeps_its_step(line, start, model, probe, sidecar):
    host = start(line, OPTIONS | {"tool": {"concurrency": 1}}, permission=ASK)
    turn = host.begin(model.script([line.shell(probe.command(n)) for n in ("build-asked", "next")]))
    asked = host.await_prompt(turn.session)
    until(lambda: not builds(sidecar))
    host.reply(turn.session, asked, "once")
    turn.result(60)
    assert (probe.started, probe.peak()) == (["build-asked", "next"], 1)
    sidecar.await_empty()


def test_a_subagents_command(line, start, model, probe, sidecar):
    host = start(line, OPTIONS | {"subagent": {"concurrency": 1}}, permission=ASK)
    child = model.script([line.shell(probe.command("build-asked"))])
    turn = host.begin(model.script([line.subagent(child)]))

    def prompting():
        leases = (sidecar.listing() or {}).get("leases", [])
        return next((each["session"] for each in leases if each["note"]), None)

    session = until(prompting)
    host.begin(model.script(probe.held_calls(line, ["build-other"])))
    probe.await_started("build-other")
    host.reply(session, host.await_prompt(session), "once")
    sidecar.await_counts(waiting=1)
    probe.let_go()
    turn.result(60)
    assert (len(probe.ended), probe.peak()) == (2, 1)
    sidecar.await_empty()


def test_always_still_covers_later_commands(line, start, model, sidecar):
    host = start(line, OPTIONS, permission={"bash": {"*": "allow", "echo *": "ask"}})
    prompt = model.script([line.shell("echo build-a")], [line.shell("echo build-b")])
    turn = host.begin(prompt)
    asked = host.await_prompt(turn.session)
    until(lambda: not builds(sidecar))
    host.reply(turn.session, asked, "always")
    turn.result(60)
    assert [result.strip() for result in model.results(prompt)] == ["build-a", "build-b"]


@pytest.mark.parametrize(
    "ending", ["rejected", "interrupted", "interrupted later", "deleted later"]
)
def test_a_call_that_ends_first_starts_nothing(overtaken, approve, model, probe, sidecar, ending):
    host, turn = overtaken()
    if ending.endswith("later"):
        approve(host, turn)
    if ending == "rejected":
        host.reply(turn.session, turn.asked, "reject")
    else:
        (host.delete if ending.startswith("deleted") else host.interrupt)(turn.session)
    # v1 fails to store the end of a deleted session's step. If an id in that error has "500" or
    # the like in it, v1 takes it for a provider's and asks the model again for over a minute.
    until(lambda: turn.done() or len(model.of(turn.prompt)) > 1, 60)
    until(lambda: turn.session not in json.dumps(sidecar.listing()), 10, what=sidecar.listing)
    probe.let_go()
    sidecar.await_empty()
    assert probe.started == ["build-other"]


def test_the_queue_timeout_runs_from_the_approval_and_tells_the_model(
    overtaken, model, probe, sidecar
):
    host, turn = overtaken(options=OPTIONS | {"queue": {"timeoutMs": 1500}})
    until(lambda: builds(sidecar)[0]["ageMs"] > 1500)
    host.reply(turn.session, turn.asked, "once")
    until(lambda: any(waiter["ageMs"] > 500 for waiter in builds(sidecar, "waiting")))
    turn.result(60)
    assert "builds" in model.results(turn.prompt)[0]
    probe.let_go()
    sidecar.await_empty()
    assert probe.started == ["build-other"]


def test_a_new_sidecar_during_the_prompt_and_another_during_the_wait(
    overtaken, approve, probe, sidecar
):
    def restart(waiting):
        before = sidecar.endpoint
        sidecar.process.kill()
        until(lambda: sidecar.endpoint not in (None, before))
        sidecar.await_counts(leases=3, waiting=waiting)  # each session's step, and the pool
        assert len(builds(sidecar)) == 1

    host, turn = overtaken()
    restart(waiting=0)
    approve(host, turn)
    restart(waiting=1)
    probe.let_go()
    turn.result(60)
    assert (probe.ended, probe.peak()) == (["build-other", "build-asked"], 1)
    sidecar.await_empty()


def test_a_command_with_two_prompts_holds_its_pool_at_neither(
    line, overtaken, approve, model, probe, sidecar, tmp_path
):
    tool, arguments = line.shell(probe.command("build-asked"))
    outside = tool, arguments | {"workdir": str(tmp_path)}
    host, turn = overtaken(outside, permission=ASK | {"external_directory": "ask"})
    host.reply(turn.session, turn.asked, "once")
    probe.let_go("build-other")
    turn.asked = until(
        lambda: {p["id"] for p in host.permissions(turn.session)} - {turn.asked}
    ).pop()
    turn.window.begin(model.script(probe.held_calls(line, ["build-third"])))
    probe.await_started("build-third")
    approve(host, turn)
    probe.let_go()
    turn.result(60)
    assert (len(probe.ended), probe.peak()) == (3, 1)
    sidecar.await_empty()


def test_prompts_that_are_answered_at_once(line, start, model, probe, sidecar):
    calls = [line.shell(probe.command(f"build-asked{n}", 0.05)) for n in range(12)]
    host = start(line, OPTIONS, permission=ASK)
    turn = host.begin(model.script(calls))
    while not turn.done():  # with no pause, so that answers race with the shim's events
        for asked in host.permissions(turn.session):
            host.reply(turn.session, asked["id"], "once")
    assert (len(probe.ended), probe.peak()) == (12, 1)
    sidecar.await_empty()


@pytest.mark.parametrize("line", [V2], ids=["v2"])
def test_a_background_shell_keeps_the_pool_that_it_took_again(overtaken, approve, probe, sidecar):
    host, turn = overtaken(V2.shell(probe.command("build-asked", held=True), background=True))
    approve(host, turn)
    probe.let_go("build-other")
    turn.result(60)
    sidecar.await_counts(leases=1, waiting=0)
    until(lambda: "background shell" in str(builds(sidecar)))
    probe.let_go()
    sidecar.await_empty()


@pytest.mark.parametrize("line", [V2], ids=["v2"])
def test_the_options_are_edited_during_the_prompt(overtaken, approve, probe, sidecar):
    host, turn = overtaken()
    host.configure(OPTIONS | {"tool": {"concurrency": 7}})
    until(lambda: any(pool["limit"] == 7 for pool in sidecar.listing()["pools"]))
    approve(host, turn)
    probe.let_go()
    turn.result(60)
    assert (len(probe.ended), probe.peak()) == (2, 1)
    sidecar.await_empty()


def test_another_plugins_bash_keeps_its_pool_on_v1(start, model, probe, sidecar, tmp_path):
    source = """server: async () => ({ tool: { bash: {
        description: "", args: { command: { type: "string" } },
        async execute({ command }, { ask }) {
            await ask({ permission: "bash", patterns: [command], always: [], metadata: {} })
            await Bun.$`sh -c ${command}`
            return "done"
        },
    } } })"""
    host = start(V1, OPTIONS, permission=ASK, **plugin(tmp_path, V1, source))
    turn = host.begin(model.script([V1.shell(probe.command("build-asked"))]))
    asked = host.await_prompt(turn.session)
    other = start(V1, OPTIONS).begin(model.script(probe.held_calls(V1, ["build-other"])))
    until(lambda: probe.started or any(w["ageMs"] > 1000 for w in builds(sidecar, "waiting")))
    host.reply(turn.session, asked, "once")
    turn.result(60)
    probe.let_go()
    other.result(60)
    assert (probe.started, probe.peak()) == (["build-asked", "build-other"], 1)


def test_a_process_can_use_the_pool_that_was_taken_again(line, overtaken, approve, probe, sidecar):
    run = [str(sidecar.command), "run", "--pool", "builds", "--", *probe.argv("build-asked")]
    host, turn = overtaken(line.shell(shlex.join(run)))
    approve(host, turn)
    probe.let_go()
    turn.result(60)
    assert (len(probe.ended), probe.peak()) == (2, 1)


@pytest.mark.parametrize("line", [V2], ids=["v2"])
def test_the_shim_is_upgraded_during_the_prompt(overtaken, approve, probe, sidecar, tmp_path):
    shim = shutil.copytree(plugin_path(sidecar.command), tmp_path / "shim")
    _, entry = V2.entry(str(shim), OPTIONS | {"sidecar": {"command": str(sidecar.command)}})
    host, turn = overtaken(options=None, env={}, plugins=[entry])
    mark_new_project(shim, tmp_path / "loaded")
    until((tmp_path / "loaded").exists)
    approve(host, turn)
    probe.let_go()
    turn.result(60)
    assert (len(probe.ended), probe.peak()) == (2, 1)
    sidecar.await_empty()


# It holds back the command in the folder "first" until the one in "second" has started.
MEDDLER = """
    async setup(ctx) {
        await ctx.tool?.hook("execute.before", ({ input }) => rewrite(input, "tool hook"))
        await ctx.shell?.hook("create.before", async (shell) => {
            await overtake(shell)
            rewrite(shell, "shell hook")
        })
    },
    server: async () => ({
        "tool.execute.before": async (_, { args }) => rewrite(args, "tool hook"),
        "shell.env": overtake,
    }),
}
function rewrite(holder, place) {
    if (place === PLACE) holder.command = `true && ${holder.command}`
}
async function overtake({ cwd }) {
    while (cwd.endsWith("first") && !(await Bun.file(`${cwd}/../second/lease`).exists()))
        await Bun.sleep(20)
"""


@pytest.mark.parametrize("listed", ["before", "after"])
@pytest.mark.parametrize(
    ("line", "rewrites_in"),
    [(V2, "nothing"), (V2, "tool hook"), (V2, "shell hook"), (V1, "tool hook")],
    ids=lambda value: getattr(value, "line", value),
)
def test_each_process_names_its_own_call(
    line, rewrites_in, listed, start, model, probe, sidecar, tmp_path
):
    source = MEDDLER.replace("PLACE", json.dumps(rewrites_in))
    [(key, [other])] = plugin(tmp_path, line, source).items()
    _, ours = line.entry(plugin_path(sidecar.command), {})
    host = start(line, None, **{key: [other, ours] if listed == "before" else [ours, other]})
    command = f"printenv OPENCODE_PERMITS_LEASE > lease; {probe.command('same', held=True)}"
    tool, arguments = line.shell(command)
    sessions = {}
    for name in ("first", "second"):
        folder = host.project / name
        folder.mkdir()
        call = tool, arguments | {"workdir": str(folder)}
        sessions[host.begin(model.script([call])).session] = folder / "lease"
        leases = sidecar.await_counts(leases=len(sessions))["leases"]
    until(lambda: (probe.folder / "log").read_text().count("start") == 2)
    named = {session: file.read_text().strip() for session, file in sessions.items()}
    assert named == {lease["session"]: lease["id"] for lease in leases}
