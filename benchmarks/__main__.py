import sys

from . import (
    bursts,
    crowds,
    guard,
    history,
    learning,
    local,
    machine,
    models,
    order,
    precache,
    providers,
    quick_work,
    real_work,
    shared,
    speed,
    tokens,
    tui,
    turns,
    waiting,
)

SPEED = [speed.round_trip, speed.hand_over, speed.scaling, bursts.burst, speed.start, speed.memory]
SPEED += [waiting.waiting, crowds.client_hand_off]
OTHERS = [models.shared_cache, tokens.estimates, turns.turn_memory, crowds.restart]
OTHERS += [precache.prefix, precache.llama_cache, precache.anthropic_cache, precache.big_tree]
OTHERS += [learning.hidden_caps, learning.without_the_plugin, learning.moving_cap]
OTHERS += [learning.quota, learning.outages, learning.llama_auto]
OTHERS += [learning.long_answers, providers.no_cap, providers.plan_reset]
OTHERS += [order.subagent_gaps, order.one_question, history.report]
OTHERS += [machine.nine_runs, machine.outside_program, machine.cpu_bound, machine.light_burst]
OTHERS += [machine.watching, real_work.real_work, real_work.no_harm, real_work.days_mix]
OTHERS += [real_work.real_work_estimates]
OTHERS += [guard.outgrown, guard.late_growers, guard.runaway, guard.bystanders]
OTHERS += [quick_work.quick_work, quick_work.formatters, quick_work.searches]
OTHERS += [bursts.burst_floor, *shared.ALL, *local.ALL]
OTHERS += [tui.idle_tui]
BY_NAME = {measure.__name__: measure for measure in SPEED + OTHERS}

names = list(BY_NAME) if sys.argv[1:] == ["all"] else sys.argv[1:]
if unknown := set(names) - set(BY_NAME):
    sys.exit(f"no such benchmark: {', '.join(unknown)}; use all, or some of {', '.join(BY_NAME)}")
for measure in [BY_NAME[name] for name in names] or SPEED:
    print(f"{measure.__name__}:")
    for line in measure():
        print(f"  {line}", flush=True)
