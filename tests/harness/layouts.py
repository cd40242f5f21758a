"""Seeded arrangements of opencode configs, in which every entry of ours has options of its own."""

import json
import os
import shutil
import subprocess
from itertools import count
from random import Random

NAMES = ("opencode.json", "opencode.jsonc")


def copy_of(plugin, folder):
    return shutil.copytree(plugin, folder / "opencode-permits/plugin")


def spare_npm(folder):
    """v1 would otherwise try to install its plugin types into each config folder."""
    (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (folder / "package-lock.json").write_text(json.dumps(lock))


class Layouts:
    """A home and an environment, and any number of projects under them."""

    def __init__(self, seed, home, installs, lists=("plugin", "plugins")):
        self.random = Random(seed)
        self.home, self.installs, self.lists = home, installs, lists
        self.written = {}
        self._numbers = count(1)
        self.env = {}
        for name in ("config.json", *NAMES):
            self._maybe(0.45, home / ".config/opencode" / name)
        self._maybe(0.2, home / ".opencode" / self.random.choice(NAMES))
        if self.random.random() < 0.4:
            self.env["OPENCODE_CONFIG_DIR"] = str(home / "moved")
            spare_npm(home / "moved")
            self._maybe(0.7, home / "moved" / self.random.choice(NAMES))
        if self.random.random() < 0.3:
            self.env["OPENCODE_CONFIG"] = str(home / "named.json")
            self._maybe(1, home / "named.json")
        if self.random.random() < 0.15:
            self.env["OPENCODE_CONFIG_CONTENT"] = self._config(None)
        if self.random.random() < 0.1:
            self.env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "true"
        # For the placeholders of the projects, which are made after the host has started.
        self.env |= {f"N{number}": str(number) for number in range(1, 300)}

    def project(self):
        """The working folder of a new project, with configs in and above it."""
        outer = self.home / f"outer {next(self._numbers)}"
        folders = [outer, outer / "répo", outer / "répo/sub"]
        folders[-1].mkdir(parents=True)
        if self.random.random() < 0.75:
            subprocess.run(["git", "init", "-q", self.random.choice(folders[1:])], check=True)
        for folder in folders:
            for name in NAMES:
                self._maybe(0.22, folder / name)
                self._maybe(0.14, folder / ".opencode" / name)
        return self.random.choice(folders[1:])

    def describe(self, folder):
        [outer] = [each for each in (folder, *folder.parents) if each.parent == self.home]
        lines = [f"in {folder}, with git in {list(outer.rglob('.git'))}"]
        lines += [f"{name}={value}" for name, value in self.env.items() if "OPENCODE" in name]
        for file, text in self.written.items():
            if outer in file.parents or "outer " not in str(file):
                lines.append(f"{file.relative_to(self.home)}: {text}")
        return "\n".join(lines)

    def _maybe(self, chance, file):
        if self.random.random() < chance:
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.parent.name == ".opencode":
                spare_npm(file.parent)
            self.written[file] = text = self._config(file.parent)
            saved = self.random.choice(["{}\n", "\ufeff{}", "// a note\r\n{}\r\n"]).format(text)
            file.write_bytes(saved.encode())

    def _config(self, folder):
        [chosen] = self.random.choices(
            [["plugin"], ["plugins"], ["plugin", "plugins"], []], [6, 2, 1, 1]
        )
        members = []
        for name in [name for name in chosen if name in self.lists]:
            size = self.random.choices([0, 1, 2], [1, 7, 1])[0]
            entries = ", ".join(self._entry(name, folder) for _ in range(size))
            members.append(f'"{name}": [{entries}]')
        return "{" + ", ".join(members) + "}"

    def _entry(self, name, folder):
        if name == "plugins" and self.random.random() < 0.2:
            return self.random.choice(['"-opencode-permits"', '"-opencode-permits"', '"*"'])
        install = self.random.choices(
            [*self.installs, self.home / "gone/opencode-permits"], [6, 3, 1]
        )[0]
        spellings = [str(install), str(install), install.as_uri(), f"{install}/"]
        if folder:
            spellings.append(f"./{os.path.relpath(install, folder)}")
        package = json.dumps(self.random.choice(spellings))
        number = next(self._numbers)
        limit = self.random.choice([number, f"{{env:N{number}}}"])
        options = f'{{"tool": {{"concurrency": {limit} }} }}'
        if name == "plugin":
            return f"[{package}, {options}]"
        return f'{{"package": {package}, "options": {options}}}'
