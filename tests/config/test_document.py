import json
import re
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opencode_permits import PermitsError
from opencode_permits._config import jsonc
from opencode_permits._config.document import Document
from opencode_permits._config.packages import is_ours, place_of
from opencode_permits._install import editing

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
    '{\n  "port": {env:_PORT}, // {env:_KEY}\n  "plugins": ["{env:_KEY}"{env:_UNSET}]\n}',
    '{"key": "{file:C:\\key}", {env:_MEMBERS}}',
    '{"agent": {"plugins": ["not this one"]}, "path": "C:\\\\Users\\\\/* x */"}',
]


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    values = {"_PORT": "4096", "_KEY": "s3cret", "_MEMBERS": '"a": 1, "b": [2]', "_DIR": "C:\\me"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)


def parse(text):
    return Document.parse(text, "opencode.json", Path("/"))


def listed(document):
    return editing.with_entry(document, "plugins", str(FOLDER), "{}")


def is_subsequence(short, long):
    rest = iter(long)
    return all(char in rest for char in short)


@pytest.mark.parametrize("bom", ["", "\ufeff"], ids=["", "BOM"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
@pytest.mark.parametrize("text", SAVED)
def test_listing_the_plugin_keeps_everything_else_and_can_be_undone(text, newline, bom):
    before = parse(bom + text.replace("\n", newline))
    after = listed(before)
    assert after.data == before.data | {"plugins": [*before.data.get("plugins", []), ENTRY]}
    assert is_subsequence("".join(before.text.split()), after.text)
    assert after.text.startswith(bom)
    if newline in before.text:
        assert set(re.findall(r"\r\n?|\n", after.text)) == {newline}
    undone, _ = editing.without_entries(after)
    if any(before.data.values()):
        assert undone.text == before.text
    else:
        assert undone.data == {}


def test_a_comment_stays_beside_its_entry():
    assert listed(parse(SAVED[5])).text == (
        '{\n  "plugins": [\n    "other", // keep me\n'
        f"    {json.dumps(ENTRY, ensure_ascii=False)}\n  ] /* , */\n}}"
    )


def test_the_entry_of_an_install_that_moved_is_mended_and_keeps_its_options():
    old = (
        '{"plugin": [["C:\\\\old\\\\opencode-permits\\\\plugin", {"tool": {"concurrency": 3.0}}]]}'
    )
    mended = editing.with_package(parse(old).listings()[0], str(FOLDER))
    assert mended.data == {"plugin": [[str(FOLDER), {"tool": {"concurrency": 3}}]]}
    assert mended.listings()[0].checked().tool.concurrency == 3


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
        (b'{"a": "{env:_KEY}",\n"b": {env:_UNSET}}', "{env:_UNSET} has no value here"),
        (
            b'{"a": {env:_PORT},\n"b": {env:_KEY}}',
            "line 2, column 6: Expecting value, at `{env:_KEY}",
        ),
        (b'{"plugins": [["opencode-permits", {}]]}', 'write it as {"package"'),
        (b'{"plugin": [{"package": "opencode-permits"}]}', "write it as [PACKAGE, OPTIONS]"),
        (b'{"plugin": [["opencode-permits"]]}', "write it as [PACKAGE, OPTIONS]"),
        (b"[]", "must be one object"),
        (b'{"plugins": {}}', '"plugins" must be a list'),
        (b'{"plugins": [{"package": "opencode-permits", "tool": {}}]}', 'go under "options"'),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_line(tmp_path, data, message):
    file = tmp_path / "opencode.json"
    file.write_bytes(data)
    with pytest.raises(PermitsError) as error:
        Document.read(file).listings()
    assert str(error.value).startswith(str(file))
    assert message in str(error.value)


def test_a_number_of_any_length_reads_as_in_javascript():
    assert jsonc.parse(f"[3.0, {'9' * 5000}]") == [3, float("inf")]


US = '"opencode-permits"'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f'[{US}, "b"]', '[ "b"]'),
        (f'["a", {US}, "b", [{US}, {{}}],]', '["a", "b",]'),
        (f'[\n  "a", // why\n  {US} // ours\n]', '[\n  "a" // why\n   // ours\n]'),
        (f'["a", // why\n {US}]', '["a" // why\n ]'),
        (f'[\n  "a"\n  , {US}\n  /* , */, "b"]', '[\n  "a"\n  ,\n  /* , */ "b"]'),
    ],
)
def test_removal_keeps_the_other_entries_and_their_comments(before, after):
    assert (
        editing.without_entries(parse(f'{{"plugin": {before}}}'))[0].text
        == f'{{"plugin": {after}}}'
    )


def test_placeholders_are_filled_in_as_text(tmp_path, monkeypatch):
    (tmp_path / "4096.txt").write_bytes('\ufeffa "b"\r\n'.encode())
    text = """{
        // {file:/dev/zero}
        "port": {env:_PORT}, "path": "{env:_DIR}", "none": "{env:_UNSET}{file:missing}",
        "text": "{file:{env:_PORT}.txt}"}"""
    data = Document.parse(text, "", tmp_path).data
    assert data == {"port": 4096, "path": "C:\\me", "none": "", "text": 'a "b"'}


def test_options_are_copied_with_their_placeholders_and_checked_without(tmp_path):
    options = '{"turn": {"concurrency": {env:_PORT}}, "precache": {"files": ["{file:name}"]}}'
    (tmp_path / "name").write_text("{env:_KEY}")
    [listing] = Document.parse(f'{{"plugin": [[{US}, {options}]]}}', "a.json", tmp_path).listings()
    assert editing.options_text(listing) == options.replace("file:", f"file:{tmp_path}/")
    assert listing.checked().precache.files == ["{env:_KEY}"]


def test_a_list_that_comes_from_a_variable_is_not_edited(monkeypatch):
    monkeypatch.setenv("_LIST", '["other"]')
    with pytest.raises(PermitsError, match=r"comes from \{env:_LIST\}"):
        listed(parse('{"plugins": {env:_LIST}}'))


@pytest.mark.parametrize(
    ("package", "ours"),
    [
        ("opencode-permits@^0.2", True),
        ("@team/opencode-permits@latest", True),
        ("limits@npm:opencode-permits@1", True),
        ("opencode-permits@git+ssh://example.org/fork.git", True),
        ("git+https://example.org/me/opencode-permits", True),
        ("git+ssh://git@example.org:me/opencode-permits.git#semver:^0.2", True),
        ("github:me/opencode-permits#release/0.2", True),
        ("https://example.org/opencode-permits-0.2.0.tgz?token=x", True),
        ("https://example.org/me/opencode-permits/archive/refs/tags/v0.2.0.tar.gz", True),
        ("file:../opencode-permits-0.2.0-rc.1.tgz", True),
        ("file:///C:/Users/Zo%C3%AB/share/opencode-permits/plugin/", True),
        ("opencode-permits-extra", False),
        ("not-opencode-permits", False),
        ("git+https://example.org/opencode-permits/other.git", False),
        ("git+https://example.org/me/other#opencode-permits", False),
        ("-opencode-permits", False),
        ("/\0", False),
    ],
)
def test_an_entry_is_known_by_its_name(package, ours):
    assert is_ours(package, Path("/nowhere")) == ours


def test_an_entry_on_this_machine_is_known_by_what_it_holds(tmp_path):
    (folder := tmp_path / "my projé").mkdir()
    (folder / "package.json").write_text('{"name": "opencode-permits"}')
    with tarfile.open(tmp_path / "x.tgz", "w:gz") as archive:
        archive.add(folder, "package")
    (tmp_path / "bad.tgz").write_text("no archive")
    for package in (folder.as_uri(), "./my projé", "file:x.tgz"):
        assert is_ours(package, tmp_path), package
    assert not is_ours("file:bad.tgz", tmp_path)


@pytest.mark.parametrize(
    ("url", "place"),
    [
        ("file:///C:/Program%20Files/p", "C:/Program Files/p"),
        ("file://localhost/c%3A/p", "c:/p"),
        ("file://server/share/p", "//server/share/p"),
        ("file:///home/Zo%C3%AB/p", "/home/Zoë/p"),
    ],
)
def test_a_file_url_is_read_as_a_url(url, place):
    assert place_of(url, Path("/config")) == Path(place)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text('/*\\",]}é\n\u2028 '),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("/*a"), inner),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None)
@given(VALUES, st.sampled_from([None, 2]))
def test_plain_json_reads_as_json_does(value, indent):
    assert jsonc.parse(json.dumps(value, indent=indent, ensure_ascii=False) + "// end") == value


def test_a_syntax_error_beside_a_password_does_not_quote_it(tmp_path):
    with pytest.raises(PermitsError, match="line 1") as raised:
        Document.parse('{"url": "redis://:a"secret@host"}', "opencode.json", tmp_path)
    assert "secret" not in str(raised.value)
