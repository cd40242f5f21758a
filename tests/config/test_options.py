import json
import re
from pathlib import Path

import jsonschema
import pytest

from opencode_permits import PermitsError, __version__
from opencode_permits._config import jsonc
from opencode_permits._config.amounts import size_in_bytes
from opencode_permits._config.validate import cautions, validate
from opencode_permits._machine.turns import turn_limit

ROOT = Path(__file__).parents[2]


def pool(**fields):
    return {"pools": {"b": {"concurrency": 1, **fields}}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tool": {"concurrency": -1}}, "tool.concurrency is -1: use a whole number"),
        ({"tool": {"concurrency": 2.5}}, "tool.concurrency is 2.5: use a whole number"),
        ({"tool": {"concurrency": True}}, "tool.concurrency is true: use a whole number"),
        ({"tool": {"concurrency": "3"}}, 'tool.concurrency is "3": use a whole number'),
        (
            {"tool": {"concurency": 3}},
            'tool.concurency is 3: no such option; did you mean "concurrency"?',
        ),
        ({"tools": {}}, 'tools is {}: no such option; did you mean "tool"?'),
        ({"zzz": 1}, "zzz is 1: no such option; use one of tool, subagent, pools"),
        ({"tool": 3}, "tool is 3: use an object with concurrency"),
        ({"precache": True}, "precache is true: use an object with files, tree"),
        ([], "options is []: use an object"),
        ({"lease": {"ttl_ms": 500}}, 'lease.ttl_ms is 500: no such option; did you mean "ttlMs"?'),
        ({"subagent": {"scope": "all"}}, 'subagent.scope is "all": use "machine", "project" or'),
        (pool(), 'pools.b is {"concurrency": 1}: this pool matches nothing'),
        (pool(tool=["x"]), 'pools.b.tool is ["x"]: no such option; did you mean "tools"?'),
        (pool(tools="x"), 'pools.b.tools is "x": use a list'),
        (
            pool(tools=["task"]),
            'pools.b.tools.0 is "task": this tool only contains other calls and takes no pool;'
            ' use "subagent"',
        ),
        (pool(tools=["execute"]), "use the tools it calls"),
        (pool(tools=["cargo *"]), 'use "commands"'),
        (pool(commands=[""]), 'pools.b.commands.0 is "": use a glob'),
        (pool(commands=["cd x && make"]), "use one glob for each"),
        ({"pools": {"a:b": {"tools": ["x"]}}}, 'without ":"'),
        ({"models": {"zai/*": {}}}, "without wildcards"),
        (
            {"models": {"p": {"tokens": "Auto"}}},
            'models.p.tokens is "Auto": use a whole number, 0 for no limit, or "auto"',
        ),
        ({"turn": {"memory": 900}}, 'turn.memory is 900: use a size such as "900MiB"'),
        ({"turn": {"memory": "0MiB"}}, "above zero"),
        (pool(commands=["!cargo run*"]), "this pool matches nothing"),
        ({"machine": {"memory": 8}}, 'machine.memory is 8: use a size such as "8GB", or "auto"'),
        ({"machine": {"memory": "0MB"}}, "machine.memory is"),
        ({"machine": {"cpus": -1}}, "machine.cpus is -1: use a number of cores"),
        *[
            ({"machine": {"reserve": size}}, "use a size such as")
            for size in ("8", "1,5GB", "8GB free", "8gbit", "-1G", "101%", "9" * 400 + "G")
        ],
        ({"machine": {"memory": "0%"}}, "machine.memory is"),
        *[
            ({"models": {"p": {"maxWait": time}}}, "use a time such as")
            for time in (300, "300", "1:30", "-5m", "1.2.3s", "5 parsecs", "9" * 15 + "y", False)
        ],
        ({"queue": {"timeoutMs": "soon"}}, 'timeoutMs is "soon": use a whole number of mill'),
        ({"lease": {"ttlMs": "5ms"}}, "100 or more"),
        ({"priority": 1}, 'priority is 1: use "high", "normal" or "low"'),
        ({"\x1b[2J": 1}, "\\x1b[2J is 1"),
    ],
)
def test_a_fault_is_told_with_its_path_value_and_fix(options, message):
    with pytest.raises(PermitsError, match=re.escape(message)):
        validate(options)


@pytest.mark.parametrize(
    ("size", "bytes"),
    [
        *[(size, 8 * 10**9) for size in ("8GB", "8G", "8 gb", "8g", "8000 MB", "50%", "50.0 %")],
        *[(size, 3 << 29) for size in ("1.5GiB", "1.5 GiB", "1.5gi", "1536MiB")],
    ],
)
def test_a_size_is_taken_as_people_type_it(size, bytes):
    given = dict.fromkeys(("memory", "reserve", "floor", "maxCommandMemory"), size)
    machine = validate({"machine": given}).on(lambda: 16 * 10**9).machine
    assert {size_in_bytes(each) for name, each in machine if name != "cpus"} == {bytes}


def test_turns_may_be_given_shares_of_memory():
    turn = validate({"turn": {"memory": "10%", "reserve": "25%"}}).turn
    assert turn_limit(turn, 16 * 10**9)[0] == 7


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("90s", 90), ("10m", 600), ("10 min", 600), ("6H", 21600), ("1h 30m", 5400), (0, 0)],
)
def test_a_time_is_taken_as_people_type_it(time, seconds):
    options = validate({"models": {"p": {"maxWait": time}}, "queue": {"timeoutMs": time}})
    assert options.models["p"].max_wait_seconds == options.queue.timeout_ms / 1000 == seconds


def test_a_pasted_or_doubled_space_in_a_command_is_one_space():
    options = validate(pool(commands=["cargo\xa0*", "npm  test"]))
    assert options.pools["b"].commands == ["cargo *", "npm test"]


def test_every_example_in_the_docs_is_valid_by_the_models_and_the_schema():
    schema = json.loads((ROOT / "schemas/options.schema.json").read_text())
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = re.findall(r"```jsonc options\n(.*?)```", pages, re.DOTALL)
    assert len(examples) > 4
    for example in map(jsonc.parse, examples):
        validate(example)
        jsonschema.validate(example, schema)


def test_a_block_that_crowds_a_token_budget_is_a_caution():
    def with_budget(tokens):
        return cautions(validate({"precache": {}, "models": {"p": {"tokens": tokens}}}))

    assert "models.p.tokens (16000); lower precache.maxBytes" in with_budget(16_000)[0]
    assert with_budget(128_000) == with_budget("auto") == with_budget(0) == []


def test_the_shim_has_the_packages_version():
    assert json.loads((ROOT / "plugin-js/package.json").read_text())["version"] == __version__
