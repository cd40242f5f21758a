"""The commands that are taken to cost nothing, without being measured."""

import re

from .._shell.line import SimpleCommand
from .._shell.options import skip_options
from .._shell.programs import PROGRAMS, basename, usual_name

_BUILTINS = """
    : alias bg bind break builtin caller cd command continue dirs disown echo eval exec exit false
    fg getopts hash help history jobs kill let mapfile popd printf pushd pwd read readarray return
    set shift shopt test time times trap true type ulimit umask unalias wait
"""
_FILES = """
    basename cat chgrp chmod chown cmp cp df diff dirname du fd file find head hexdump less ln ls
    md5sum mkdir mkfifo mktemp more mv od patch readlink realpath rm rmdir sha1sum sha256sum shasum
    stat tail tee touch tree truncate xxd
"""
_TEXT = """
    ack ag awk base64 bat bc column comm cut egrep expand expr fgrep fold grep join jq nl paste rev
    rg sed seq sort strings tac tr uniq wc xargs yq
"""
_SYSTEM = """
    clear curl date dig env free getconf gh groups hostname id killall lsof netstat nproc nslookup
    pgrep ping pkill printenv ps sleep ss sw_vers sysctl tput tty uname uptime wget whereis which
    whoami
"""
_WINDOWS = """
    % ? add-content chdir clear-host cls convertfrom-json convertto-json copy copy-item del dir
    endlocal erase findstr fl foreach-object format-list format-table ft gc gci get-childitem
    get-command get-content get-date get-item get-itemproperty get-location get-process
    group-object invoke-restmethod invoke-webrequest irm iwr join-path md measure measure-command
    measure-object move move-item new-item ni out-file out-host out-null out-string pop-location
    push-location rd remove-item ren rename-item resolve-path select select-object select-string
    set-content set-location setlocal sl sls sort-object split-path start-sleep stop-process
    taskkill tasklist tee-object test-path throw timeout ver where where-object write-error
    write-host write-output write-warning
"""
# Not `commit`, `push` or `rebase`, whose hooks may run a whole suite.
_GIT = """
    add blame branch cat-file check-ignore checkout config describe diff diff-tree fetch
    for-each-ref grep init log ls-files ls-remote ls-tree merge-base mv reflog remote reset restore
    rev-list rev-parse rm shortlog show show-ref stash status switch symbolic-ref tag worktree
"""

# These runners start a program as the shell would. The others may mean a script by the same word.
_WRAPPERS = """
    builtin busybox caffeinate call cmd command cross-env direnv doas env eval exec flock
    invoke-expression ionice nice nohup opencode-permits pwsh rtk setsid sh start start-process
    stdbuf sudo taskset time timeout watch xargs xvfb-run
"""
WRAPPERS = frozenset(_WRAPPERS.split())

_LIGHT = frozenset(f"{_BUILTINS} {_FILES} {_TEXT} {_SYSTEM} {_WINDOWS}".split())
_LIGHT_SUBCOMMANDS = {
    "git": frozenset(_GIT.split()),
    "docker": frozenset({"ps", "images", "logs", "inspect"}),
}
_SYSTEM_FOLDERS = ("", "/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/")
# A file that is sourced to set variables, and not to do work.
_SETTINGS = re.compile(
    r"activate(\.\w+)?|\.?env(\.\w+)?|\.\w*(rc|profile)|profile|nvm\.sh|conda\.sh"
)


def is_light(command: SimpleCommand) -> bool:
    words = command.words
    if not words:
        return True
    name, file = usual_name(words[0]), basename(words[0])
    if name in PROGRAMS and list(words[1:]) in (["--version"], ["--help"]):
        return True
    if name == "source":
        return len(words) < 2 or bool(_SETTINGS.fullmatch(basename(words[1]).lower()))
    if name in _LIGHT_SUBCOMMANDS:
        stop = skip_options(words, 1, PROGRAMS[name].options)
        return stop.at == len(words) or (stop.sure and words[stop.at] in _LIGHT_SUBCOMMANDS[name])
    if name in (
        "opencode-permits",
        "opencode_permits",
    ):  # An agent must be able to ask why it waits.
        return not command.doubtful
    if name in ("activate", "activate.ps1", "deactivate"):
        return True
    # `scripts/test`, `test.bat` and `pdm run test` only share a name with the builtin.
    return (
        file.lower().removesuffix(".exe") in _LIGHT
        and words[0].removesuffix(file) in _SYSTEM_FOLDERS
        and WRAPPERS.issuperset(command.runners[-1:])
        and not command.doubtful
    )
