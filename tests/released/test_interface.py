"""What a user of release 0.2.0 may have written still works. record.py made interface.txt."""

import re
from pathlib import Path

import pytest

from tests.released.interface import interface

RELEASED = set(Path(__file__).with_name("interface.txt").read_text().splitlines())
BOUND = re.compile(r"(.+ [<>]=) (\S+)")


def bounds(facts):
    return {found[1]: float(found[2]) for fact in facts if (found := BOUND.fullmatch(fact))}


@pytest.mark.parametrize("part", ["option", "command", "method", "python"])
def test_every_name_is_still_there_with_its_shape(part):
    facts = (fact for fact in RELEASED if fact.startswith(part))
    released = {fact for fact in facts if not BOUND.fullmatch(fact) and " needs " not in fact}
    assert released
    assert sorted(released - interface()) == []


def test_no_bound_is_tighter():
    before, now = bounds(RELEASED), bounds(interface())
    both = before.keys() & now.keys()
    tighter = [k for k in both if (now[k] < before[k] if "<=" in k else now[k] > before[k])]
    assert (bool(both), tighter) == (True, [])


def test_nothing_new_is_required():
    """Only a new command, method or object may have a part that must be given."""
    needs = [fact.split(" needs ") for fact in interface() - RELEASED if " needs " in fact]
    old = [need for need in needs if {need[0], f"{need[0]} may be object"} & RELEASED]
    assert old == []
