"""The entry in tui.json, without which v1 has no panel."""

from pathlib import Path

import pytest

from opencode_permits._config.paths import plugin_folder
from opencode_permits._install.loading import Load

from .test_setup import NAMED, URL, cli, doctor, home, read, write  # noqa: F401

THEIRS = '{\n  // mine\n  "theme": "nord",\n  "plugin": [\n    "other", // too\n  ],\n}\n'


@pytest.mark.parametrize("name", ["tui.json", "tui.jsonc"])
def test_setup_adds_and_removes_the_entry_and_keeps_every_other_byte(name):
    file = write(f"~/.config/opencode/{name}")
    file.write_text(THEIRS)
    assert str(file) in cli("setup", "--host", "v1")
    assert read(file)["plugin"] == ["other", str(plugin_folder())]
    assert str(file) not in cli("setup", "--host", "v1")
    cli("setup", "--host", "v1", "--package", URL)
    assert read(file)["plugin"] == ["other", NAMED]
    assert str(file) in cli("setup", "--remove")
    assert file.read_text() == THEIRS


def test_v2_gets_no_entry():
    cli("setup", "--project", "--host", "v2")
    assert [file.name for file in Path().iterdir()] == ["opencode.json"]


def test_a_theme_that_v1_has_yet_to_move_is_not_stranded():
    write("opencode.json", theme="nord")
    cli("setup", "--project", "--host", "v1")
    assert [file.name for file in Path().glob("tui.*")] == ["tui.jsonc"]


def test_a_damaged_file_is_left_alone_and_the_plugin_is_still_listed():
    Path("tui.json").write_text("{oops")
    assert "no panel and no /permits: " in cli("setup", "--project", "--host", "v1")
    assert read("opencode.json")["plugin"]
    cli("setup", "--project", "--remove")
    assert (read("opencode.json"), Path("tui.json").read_text()) == ({}, "{oops")


def test_doctor_names_a_missing_or_stale_entry(doctor):  # noqa: F811
    write("opencode.json", plugin=[NAMED])
    said = doctor(Load(None, []))
    assert f"{Path.cwd() / 'tui.json'} does not list the plugin" in said
    assert "opencode-permits setup" not in said  # which would list it for every project
    file = write("~/.config/opencode/tui.json", plugin=[f"{NAMED}#old"])
    assert "tui.json lists another install" in doctor(Load(None, []))
    write(file, plugin=[NAMED])
    assert f"listed in {file}" in doctor(Load(None, []))


def test_doctor_names_a_file_that_v1_reads(doctor, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OPENCODE_CONFIG", str(write("apart/my.json", plugin=[NAMED]).resolve()))
    assert ".config/opencode/tui.json does not list" in doctor(Load(None, []))
