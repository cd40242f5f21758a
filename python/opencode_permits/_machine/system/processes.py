"""Finds the processes of each shell command, and measures them. Every call here may block.

A process belongs to the work that its OPENCODE_PERMITS_LEASE names, or else to its parent's.
Following parents from the shell's pid would be simpler. But a job that outlives its shell moves to
pid 1, and a new sidecar has no pid to start from. The variable goes along in both cases.

macOS can hide a process's variables. A command is then found by those of its processes that show
them, and their children.
"""

import os
import re
import sys
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from ..._home import LEASE_VARIABLE, shares_home
from ..costs import MB, Use
from ..trees import Child, Tree

# Between fork and exec a process still has its parent's variables, so each is asked twice.
_ASK_AGAIN_AFTER = 0.2
# After so long without a look, a pid that is still there may be another process's.
_FORGET_AFTER = 30.0
_RECOUNT_AFTER = 1.0
_LARGE = 20 * MB
_WANTS_TO_RUN = psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP
# One process must not spoil a sample, and psutil does not turn every system's errors into its own.
_UNREADABLE = psutil.Error, OSError, SystemError, RuntimeError


class _Owner(NamedTuple):
    leases: tuple[str, ...]
    shares_home: bool
    child_of: int | None = None
    """The pid of the opencode that started it by itself, under no lease."""


@dataclass(eq=False, slots=True)
class _Process:
    handle: psutil.Process
    ask_again_at: float | None
    owner: _Owner | None = None
    resident: int = 0
    others_share: int | None = None
    """The part of `resident` that is charged to other processes, as of the last count."""
    own_seconds: float = 0
    is_spared: bool = False

    @property
    def memory(self) -> int:
        return max(self.resident - (self.others_share or 0), 0)


@dataclass(slots=True)
class _Past:
    """What a tree was like at the last look."""

    at: float
    seconds: float = 0
    running: int | None = None
    large: set[_Process] = field(default_factory=set)
    counted_at: float = 0
    seconds_when_counted: float = 0

    @property
    def may_have_copied(self) -> bool:
        return len(self.large) > 1 and self.seconds > self.seconds_when_counted


class Trees:
    def __init__(self) -> None:
        self._processes: dict[int, _Process] = {}
        self._past: dict[_Owner, _Past] = {}
        self._looked_at = -_FORGET_AFTER

    def measure(self, hosts: Container[int] = ()) -> list[Tree]:
        """`hosts` are the opencodes whose own children are measured too."""
        now = time.monotonic()
        if now - self._looked_at >= _FORGET_AFTER:
            ours = ((pid, each) for pid, each in self._processes.items() if each.owner)
            self._processes = {pid: each for pid, each in ours if each.handle.is_running()}
            self._past = {}
        members = self._find(now, hosts)
        self._past = {owner: self._past.get(owner) or _Past(at=0) for owner in members}
        # Workers make their own copies of shared pages as they run, which shows only in a count.
        # A count takes milliseconds for each GB, so only the most overdue tree gets one.
        worked = (past for past in self._past.values() if past.may_have_copied)
        overdue = min(worked, key=lambda past: past.counted_at, default=None)
        if overdue and now - overdue.counted_at >= _RECOUNT_AFTER:
            overdue.large = set()
        self._looked_at = now
        trees = (self._measure(owner, processes, now) for owner, processes in members.items())
        return [tree for tree in trees if tree]

    def _find(self, now: float, hosts: Container[int]) -> dict[_Owner, list[_Process]]:
        known, self._processes, unowned = self._processes, {}, []
        for pid in psutil.pids():
            with suppress(*_UNREADABLE):
                process = known.get(pid) or _Process(psutil.Process(pid), now + _ASK_AGAIN_AFTER)
                self._processes[pid] = process
                again = process.ask_again_at is not None and now >= process.ask_again_at
                if again:
                    process.ask_again_at = None
                # The sidecar may well have been started by a command, but is no part of it.
                if (again or pid not in known) and pid != os.getpid():
                    process.owner = _named_owner(process.handle) or process.owner
                    if process.owner is None:
                        unowned.append((process, process.handle.ppid()))
        for process, ppid in unowned:
            if ppid in hosts:
                process.owner = _Owner((f"child {process.handle.pid}",), False, ppid)
        # Such as what `env -i` runs. Pids wrap round, so a child may be listed before its parent.
        while heirs := [(p, o) for p, ppid in unowned if not p.owner and (o := self._of(ppid, p))]:
            for process, owner in heirs:
                process.owner = owner
        members: dict[_Owner, list[_Process]] = {}
        for process in self._processes.values():
            if (whose := process.owner) and (whose.child_of is None or whose.child_of in hosts):
                members.setdefault(whose, []).append(process)
        return members

    def _of(self, ppid: int, child: _Process) -> _Owner | None:
        """The parent's pid may have been reused: since our last look, or since the child began."""
        if (parent := self._processes.get(ppid)) and parent.owner and parent.handle.is_running():
            with suppress(*_UNREADABLE):
                if parent.handle.create_time() <= child.handle.create_time():
                    return parent.owner
        return None

    def _measure(self, owner: _Owner, processes: list[_Process], now: float) -> Tree | None:
        past, alive, seconds, running = self._past[owner], [], 0.0, 0
        for process in processes:
            with suppress(*_UNREADABLE), process.handle.oneshot():
                times, status = process.handle.cpu_times(), process.handle.status()
                # On Linux a child's time passes to its parent when it ends, so that short ones are
                # not missed. Elsewhere psutil gives 0 for it.
                seconds += times.user + times.system + times.children_user + times.children_system
                if status != psutil.STATUS_ZOMBIE:
                    process.resident = process.handle.memory_info().rss
                    running += _running(process, status, times.user + times.system, now - past.at)
                    process.is_spared = _is_opencode(process.handle)
                    process.resident += _swapped(process)
                    alive.append(process)
        # A fork or an exit changes the shares of all the others.
        large = {process for process in alive if process.resident > _LARGE}
        recount = large != past.large
        if recount:
            past.large, past.counted_at, past.seconds_when_counted = large, now, seconds
        for process in alive:
            if process.others_share is None or (recount and process in large):
                process.others_share = _others_share(process.handle)

        # On a busy machine a command gets less than it wants, and would seem the lighter for it.
        # So what is ready to run counts too, if it was at the last look as well: any idle program
        # is caught running now and then.
        used = max(seconds - past.seconds, 0) / (now - past.at) if now > past.at > 0 else 0
        wanted = running if past.running is None else min(running, past.running)
        past.at, past.seconds, past.running = now, seconds, running
        if not alive:
            return None
        use = Use(sum(process.memory for process in alive), max(used, wanted))
        others = tuple(process.handle for process in alive if not process.is_spared)
        spared = sum(process.memory for process in alive if process.is_spared)
        tree = Tree(owner.leases, owner.shares_home, alive[0].handle.pid, use, others, spared)
        if owner.child_of:
            with suppress(*_UNREADABLE):
                first = alive[0].handle
                age, name = time.time() - first.create_time(), _name(first)
                return tree._replace(processes=(), child=Child(owner.child_of, age, name == "rg"))
            return None
        return tree


def _is_opencode(process: psutil.Process) -> bool:
    """An agent's command may start another opencode, or our own command, and neither is touched."""
    return _name(process).lstrip(".").startswith("opencode")


def _name(process: psutil.Process) -> str:
    try:
        name = process.name()
    except OSError:  # Wine lacks the call that psutil makes for this.
        name = Path(*process.cmdline()[:1]).name
    return name.lower().removesuffix(".exe")


def _swapped(process: _Process) -> int:
    """Without this, a command that grows into swap would seem steady."""
    if psutil.LINUX and process.resident > _LARGE:
        with suppress(OSError):
            status = Path(f"/proc/{process.handle.pid}/status").read_bytes()
            return sum(int(kb) for kb in re.findall(rb"VmSwap:\s*(\d+)", status)) * 1024
    return 0


def _named_owner(process: psutil.Process) -> _Owner | None:
    with suppress(*_UNREADABLE):
        environment = process.environ()
        if leases := environment.get(LEASE_VARIABLE):
            return _Owner(tuple(leases.split(",")), shares_home(environment))
    return None


def _running(process: _Process, status: str, own_seconds: float, elapsed: float) -> int:
    """How many of its threads are running, or would be if there were a core or the disk free."""
    share = (own_seconds - process.own_seconds) / elapsed if elapsed else 0
    process.own_seconds = own_seconds
    if sys.platform != "linux":
        return share >= 0.1  # Other systems call nearly every process running.
    if share < 0.1 or process.handle.num_threads() == 1:
        return status in _WANTS_TO_RUN
    count = 0
    for thread in process.handle.threads():
        with suppress(*_UNREADABLE):
            count += psutil.Process(thread.id).status() in _WANTS_TO_RUN
    return count


def _others_share(process: psutil.Process) -> int:
    """Linux splits each shared page among its users. On Windows, only unshared pages count.

    macOS is not asked, since that can hang for ever there. So all its resident pages count.
    """
    if psutil.MACOS:
        return 0
    with suppress(*_UNREADABLE):
        memory = process.memory_full_info()
        return int(memory.rss - getattr(memory, "pss", memory.uss))
    return 0
