"""No line may raise an error in the sidecar, or cost it more than its budget."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opencode_permits._calls.globs import first_match
from opencode_permits._machine.kinds import MAX_LENGTH, TOO_LARGE, kind_of
from opencode_permits._shell.runners import RUNNERS

SYNTAX = r"""
    ' " ` \ $ $( $(( ${ $' ( (( ) )) { } [[ ]] < > << <<- <( >& ; ;; & && | # = a=( @( @{ @' '@ ^
    <# #> ! - -- -c -m -u /c -exec if then fi for in do done case esac function EOF C:\ $x= cargo
"""
FRAGMENTS = [*SYNTAX.split(), *RUNNERS, "find", "''", "\n", "\r\n", "\t", "\0", "\ud800", "İ"]
fragments = st.sampled_from(FRAGMENTS) | st.characters()
lines = st.lists(st.tuples(fragments, st.sampled_from(["", " "])).map("".join)).map("".join)
quick = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@quick
@given(lines, st.sampled_from([1, 1, 3, 50]))
def test_any_text_gets_an_answer(line, repeats):
    line *= repeats
    kind = kind_of(line).kind
    assert len(kind) <= MAX_LENGTH
    assert kind.isprintable()
    assert not kind or first_match(line, ["*"]) is not None


@quick
@given(lines)
def test_nothing_that_follows_a_command_hides_it(line):
    assert first_match(f"cargo test\n{line}", ["cargo *"])


@quick
@given(lines)
def test_nothing_in_a_quoted_heredoc_is_a_command(line):
    assert kind_of(f"cat <<'THE_END'\n{line}\nTHE_END").kind == ""


@pytest.mark.parametrize(
    "unit",
    ["$(", '"$(', "${a:-", "$((", "((", "a=(", "<(", "env ", "eval ", "find -exec ", "$(<<A\n"],
)
def test_nesting_without_end_is_given_up(unit):
    assert kind_of(unit * 3000).kind == TOO_LARGE
