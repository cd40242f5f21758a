import pytest

from opencode_permits._calls.claims import pool_claims
from opencode_permits._calls.globs import first_match
from opencode_permits._config.options import TurnOptions
from opencode_permits._config.validate import validate
from opencode_permits._facts import Call
from opencode_permits._machine.turns import turn_limit


@pytest.mark.parametrize(
    "line",
    [
        "cargo test",
        "cargo",
        "cd app && FOO=1 cargo test | tail",
        "(cargo   build) > log 2>&1 &",
        "echo start\ncargo \\\n  test",
        "for x in a b; do cargo test -p $x; done",
        'echo "$(cargo metadata)"',
        '"cargo" test',
        "~/.cargo/bin/cargo test",
        "time timeout 60s env A=1 cargo test",
        "bash -lc 'cd app; cargo test'",
        "timeout -s KILL 60 sudo -u bob cargo test",
        "bash -euo pipefail -c 'cargo test'",
        "cargo.exe build",
        "cargo test 'never closed",
        "( " * 5000 + "cargo test" + " )" * 5000,
    ],
    ids=lambda line: line[:40],
)
def test_a_line_that_runs_the_command_matches(line):
    assert first_match(line, ["cargo *"])


@pytest.mark.parametrize(
    "line",
    [
        'echo "cargo test"',
        "echo 'a; cargo test'",
        "ls # && cargo test",
        "cat <<EOF\ncargo test\nEOF",
        "cargo-watch run",
        "git commit -m cargo test",
        "echo 'never closed; cargo test",
        "env -i",
        "time echo cargo test",
        "",
    ],
)
def test_a_line_that_only_mentions_it_does_not(line):
    assert first_match(line, ["cargo *"]) is None


def test_what_is_shown_of_a_line_leaves_out_its_assignments():
    assert first_match("TOKEN=secret npm test -- --watch", ["npm test*"]) == "npm test -- --watch"


def pools_of(**call):
    pools = {
        "all": {"tools": ["*"]},
        "browser": {"tools": ["playwright_*"], "scope": "project"},
        "builds": {"commands": ["make*"], "scope": "session"},
    }
    call = Call(kind="call", lineage=["root", "child"], **call)
    return [claim.pool for claim in pool_claims(validate({"pools": pools}), "/app", call)]


def test_a_call_takes_every_pool_it_matches_in_that_pools_scope():
    assert pools_of(tool="playwright_click") == ["all", "pool:browser:project:/app"]
    assert pools_of(tool="shell", command="make") == ["all", "pool:builds:root"]
    assert pools_of(tool="shell", command="make", shell="sh_1") == ["pool:builds:root"]


@pytest.mark.parametrize("tool", ["subagent", "task", "execute"])
def test_a_container_takes_no_pool(tool):
    assert pools_of(tool=tool) == []


@pytest.mark.parametrize(("mebibytes", "turns"), [(7947, 7), (2824, 2), (2823, 1), (512, 1)])
def test_turns_by_memory(mebibytes, turns):
    assert turn_limit(TurnOptions(), mebibytes << 20)[0] == turns
