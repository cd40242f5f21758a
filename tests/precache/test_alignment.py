import pytest

from opencode_permits._precache.alignment import Prefix, can_repeat, preamble

PARENT = Prefix(model="m", system=["build", "block"], tools=["read", "write"], repeatable=True)
CHILD = Prefix(model="m", system=["explore", "block"], tools=["read"])


def test_a_child_is_told_its_own_parts_and_tools():
    assert can_repeat(CHILD, PARENT)
    lead, part, tools = preamble(CHILD, PARENT)
    assert ("your own follows" in lead, part) == (True, 0)
    assert tools == "You can use only these tools: read. Others are refused."


def test_a_child_with_its_parents_prompt_is_told_only_its_tools():
    assert len(preamble(CHILD.model_copy(update={"system": PARENT.system}), PARENT)) == 1


@pytest.mark.parametrize(
    "change", [{"model": "other"}, {"tools": ["write"]}, {"repeatable": False}]
)
def test_it_keeps_its_own_prefix_if_it_would_lose_by_the_parents(change):
    assert not can_repeat(CHILD, PARENT.model_copy(update=change))
