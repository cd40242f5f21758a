"""The same agents in real opencode, without the plugin and with it, against a scripted plan.

The picture is drawn from what the model server saw and what the commands logged. With a file's name
as argument, it is saved there too.
"""

import sys
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from tests.harness.options import BARE
from tests.harness.plans import Plan

from .lab import lab, peak_memory
from .svg import save

AGENTS, CAP, MEGABYTES, BUDGET, WIDTH = 8, 3, 250, 800, 56
# The budget stands in for a small machine, so that the demo need not fill this one.
OPTIONS = BARE | {"machine": {"memory": f"{BUDGET}MB"}}
MARKS = {"·": "dim", "░": "cyan", "█": "green", "x": "bold red"}


@dataclass
class Agent:
    spans: list[tuple[str, float, float]]
    finished: bool


def run(options):
    with lab() as it:
        host = it.host(options).start()
        host.turn(it.model.script([host.shell("true")]))
        plan = Plan(it.model, CAP, seconds=1)
        prompts = [
            it.model.script(
                [host.shell(it.probe.hog(f"{n}{part}", MEGABYTES, 1)) for part in "ab"], "all done"
            )
            for n in range(AGENTS)
        ]
        parent = it.model.script([host.subagent(prompt) for prompt in prompts])
        with peak_memory([host]) as memory:
            host.begin(parent).result()
        began, agents = it.model.of(parent)[0].ended, []
        for n, (prompt, result) in enumerate(zip(prompts, it.model.results(parent), strict=True)):
            spans = [("█", *span) for span in it.probe.spans(str(n)).values()]
            spans += [
                ("x" if e in plan.refused else "░", e.began, e.ended) for e in it.model.of(prompt)
            ]
            spans = [(mark, start - began, end - began) for mark, start, end in spans]
            agents.append(Agent(spans, "all done" in result))
    return agents, memory.peak / 1e6


def timeline(agent, scale):
    cells = [" "] * (WIDTH + 1)
    spans = [("·", 0, max(end for *_, end in agent.spans)), *agent.spans]
    for mark, start, end in sorted(spans, key=lambda span: list(MARKS).index(span[0])):
        first = round(start * scale)
        for cell in range(first, max(round(end * scale), first + 1)):
            cells[cell] = mark
    return Text.assemble(*((cell, MARKS.get(cell, "")) for cell in cells))


def draw(console, title, agents, megabytes, scale):
    finished = sum(agent.finished for agent in agents)
    console.print(f"\n{title}: {finished} of {AGENTS} finish, in {megabytes:,.0f} MB", style="bold")
    for number, agent in enumerate(agents, 1):
        ending = Text("done", "green") if agent.finished else Text("lost", "red")
        console.print(f"  subagent {number}", timeline(agent, scale), ending)


if __name__ == "__main__":
    print("Running opencode twice…")
    runs = {"Without the plugin": run(None), "With the plugin": run(OPTIONS)}
    console = Console(record=True, width=80, highlight=False)
    console.print(f"A plan that allows {CAP} requests and does not say so. {BUDGET} MB for tests.")
    longest = max(end for agents, _ in runs.values() for a in agents for *_, end in a.spans)
    for title, (agents, megabytes) in runs.items():
        draw(console, title, agents, megabytes, WIDTH / longest)
    legend = zip(MARKS.items(), ("waiting", "model request", "tests", "refused"), strict=True)
    console.print("\n ", *(Text.assemble(mark, f" {name}  ") for mark, name in legend))
    for file in sys.argv[1:2]:
        save(console, "scripts/demo", file)
