"""A step of 100 calls at a limit of 3, against a semaphore in the plugin's own process.

The burst is bound by the host's main thread. Above the floor, the host spends time on each hook and
event that the shim needs to follow Code Mode calls, background shells and permission prompts.
"""

from functools import partial
from statistics import mean

from .lab import lab
from .ratios import in_pairs, pair_by_pair
from .speed import start_echo

# With the option `echo`, it also does the least that a plugin with a sidecar must: it hears of
# calls and shells that end, and passes a permit on only after one round trip to another process.
_SEMAPHORE = """export default { id: "semaphore", async setup(ctx) {
  let free = 3, roundTrip; const line = [], unanswered = []
  if (ctx.options.echo) {
    const types = ["session.tool.success", "shell.exited"]
    void (async () => { for await (const _ of ctx.event.subscribe({ types })); })()
    const socket = new WebSocket(ctx.options.echo)
    await new Promise((opened) => { socket.onopen = opened })
    socket.onmessage = () => unanswered.shift()()
    roundTrip = () => new Promise((answered) => { unanswered.push(answered); socket.send("x") })
  }
  await ctx.tool.transform((tools) => tools.update("shell", (tool) => {
    const { execute } = tool
    tool.execute = async (input, context) => {
      if (free > 0) free--; else await new Promise((go) => line.push(go))
      try { return await execute(input, context) } finally {
        if (roundTrip) await roundTrip()
        line.length ? line.shift()() : free++
      }
    }
  }))
} }"""


def step_time(it, host, commands):
    """From the model's asking for these commands until it has their results."""
    prompt = it.model.script([host.shell(command) for command in commands])
    host.turn(prompt)
    first, second = it.model.of(prompt)
    return second.began - first.ended


def _with_semaphore(it, **options):
    folder = it.folder / "semaphore"
    folder.mkdir(exist_ok=True)
    (folder / "index.js").write_text(_SEMAPHORE)
    return it.host(None, plugins=[{"package": str(folder), "options": options}])


def _against_the_semaphore(make_host, turns_by_command):
    """Two servers that are alike can differ by more than the goal, so a pair is two fresh ones.

    They cannot be projects of one server, which would publish both sides' events to our plugin.
    """

    def means(it, hosts, command, turns, block):
        sides = (partial(step_time, it, host, [command] * 100) for host in hosts)
        times = in_pairs(*sides, turns, theirs_first=block % 2)
        return [mean(side) for side in zip(*times, strict=True)]

    pairs = {command: [] for command in turns_by_command}
    for block in range(6):
        with lab() as it:
            hosts = make_host(it).start(), _with_semaphore(it).start()
            means(it, hosts, "true", 2, block)  # warms the servers up
            for command, turns in turns_by_command.items():
                pairs[command].append(means(it, hosts, command, turns, block))
    for command, times in pairs.items():
        goal = "1.10x" if command == "true" else "1.05x"
        yield f"100 of `{command}`: " + pair_by_pair(times, goal)


def burst():
    options = {"tool": {"concurrency": 3}}
    return _against_the_semaphore(lambda it: it.host(options), {"true": 6, "sleep 0.1": 1})


def burst_floor():
    return _against_the_semaphore(lambda it: _with_semaphore(it, echo=start_echo(it)), {"true": 6})
