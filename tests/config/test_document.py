import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opencode_permits import PermitsError
from opencode_permits._config import jsonc
from opencode_permits._config.document import Document, in_force

FOLDER = Path("/Zoë's tools/share/opencode-permits/plugin")
ENTRY = {"package": str(FOLDER), "options": {}}
SAVED = [
    "",
    "// only a comment",
    "{}",
    '{"plugins":[]}',
    '{\n\t"model": "a//b", // why, not\n}\n',
    '{\n  "plugins": [\n    "other" // keep me\n  ] /* , */\n}',
    '{\n  "plugins": [ // ]\n    ["other", {"a": [1,],},], \n    /* é 😀 */ ],\n}',
    '{"agent": {"plugins": ["not this one"]}, "path": "C:\\\\Users\\\\/* x */"}',
]


def parse(text):
    return Document.parse(text, "opencode.json", Path("/"))


def is_subsequence(short, long):
    rest = iter(long)
    return all(char in rest for char in short)


@pytest.mark.parametrize("bom", ["", "\ufeff"], ids=["", "BOM"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
@pytest.mark.parametrize("text", SAVED)
def test_listing_the_plugin_keeps_everything_else_and_can_be_repeated(text, newline, bom):
    before = parse(bom + text.replace("\n", newline))
    after = parse(before.with_plugin(FOLDER, "plugins", {}))
    assert after.data == before.data | {"plugins": [*before.data.get("plugins", []), ENTRY]}
    assert is_subsequence("".join(before.text.split()), after.text)
    assert after.text.startswith(bom)
    if newline in before.text:
        assert set(re.findall(r"\r\n?|\n", after.text)) == {newline}
    assert after.with_plugin(FOLDER, "plugins", {}) == after.text


def test_a_comment_stays_beside_its_entry():
    assert parse(SAVED[5]).with_plugin(FOLDER, "plugins", {}) == (
        '{\n  "plugins": [\n    "other", // keep me\n'
        f"    {json.dumps(ENTRY, ensure_ascii=False)}\n  ] /* , */\n}}"
    )


def test_the_entry_of_an_install_that_moved_is_mended_and_keeps_its_options():
    old = (
        '{"plugin": [["C:\\\\old\\\\opencode-permits\\\\plugin", {"tool": {"concurrency": 3.0}}]]}'
    )
    mended = parse(parse(old).with_plugin(FOLDER, "plugins", {}))
    assert mended.data == {"plugin": [[str(FOLDER), {"tool": {"concurrency": 3}}]]}
    assert mended.options().tool.concurrency == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\n"a": 1\n"b": 2}', "line 3, column 1: Expecting ','"),
        (b"{\r\n/* a\r\nb */\r\n'a': 1}", "line 4"),
        ('{\n"a": “x”}'.encode(), "line 2, column 6: Expecting value, at `“x”}`"),
        (b'{\n"a": "C:\\Users"}', "line 2"),
        (b"{\n/* never closed", "line 2"),
        (b'{\n"a": [,]}', "line 2"),
        (b'{\n"a": "caf\xe9"}', "line 2: not UTF-8"),
        ("{}".encode("utf-16"), "line 1: not UTF-8"),
        (b'{\r// a\r"a": 1\r"b": 2\r}', "line 4, column 1: Expecting ',' delimiter, at `\"b\": 2`"),
        (b'{\r"a": "caf\xe9"}', "line 2: not UTF-8"),
        (b'{"NaN": 1,\n"a": NaN}', "line 2, column 6: Expecting value"),
        (b'{\n"a": [1,,]}', "line 2"),
        pytest.param(b"[" * 200_000, "Nested too deeply", id="deep"),
        (b"[]", "must be one object"),
        (b'{"plugins": {}}', '"plugins" must be a list'),
        (b'{"plugins": [{"package": "opencode-permits", "tool": {}}]}', 'go under "options"'),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_line(tmp_path, data, message):
    file = tmp_path / "opencode.json"
    file.write_bytes(data)
    with pytest.raises(PermitsError) as error:
        Document.read(file).options()
    assert str(error.value).startswith(str(file))
    assert message in str(error.value)


def test_a_number_of_any_length_reads_as_in_javascript():
    assert jsonc.parse(f"[3.0, {'9' * 5000}]") == [3, float("inf")]


def test_the_last_config_that_lists_the_plugin_decides_alone():
    listed = (
        json.dumps({"plugin": [[str(FOLDER), {name: {"concurrency": 2}}]]})
        for name in ("tool", "turn")
    )
    options = in_force([*map(parse, listed), parse("{}")])
    assert (options.tool.concurrency, options.turn.concurrency) == (0, 2)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text('/*\\",]}é\n\u2028 '),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("/*a"), inner),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None)
@given(VALUES, st.sampled_from([None, 2]))
def test_plain_json_reads_as_json_does(value, indent):
    assert jsonc.parse(json.dumps(value, indent=indent, ensure_ascii=False) + "// end") == value
