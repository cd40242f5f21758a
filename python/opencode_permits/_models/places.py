"""Stores the part of the waiters' order that clients cannot send again to the next sidecar.

That is how far back each session tree's last grant has set it, and which subagents have already
sent a request. If it is lost, a tree gains or loses one turn at most.
"""

from .._facts import Request
from .._recent import Recent
from .._scheduler import Scheduler
from .._store.store import Store

_MARK_LASTS = 3600.0
_BEGUN_LASTS = 6 * 3600.0


class Places:
    def __init__(self, scheduler: Scheduler, store: Store) -> None:
        self._store = store
        self._begun: Recent[str, bool] = Recent()
        for session, begun, _ in store.recall("begun", bool):
            self._begun[session] = begun
        for name, mark, _ in store.recall("mark", float):
            scheduler.marks.by_name[name] = mark
        scheduler.marks.on_change = self._keep_mark

    def is_fresh(self, request: Request) -> bool:
        """Whether it is from a subagent that has nothing in its provider's cache to lose."""
        return request.session != request.root and request.session not in self._begun

    def sent(self, request: Request) -> None:
        if request.session == request.root or request.purpose == "title":
            return
        if request.session not in self._begun:
            self._store.keep("begun", request.session, True, lasts=_BEGUN_LASTS)
        self._begun[request.session] = True

    def _keep_mark(self, name: str, mark: float | None) -> None:
        if mark is None:
            self._store.forget("mark", name)
        else:
            self._store.keep("mark", name, mark, lasts=_MARK_LASTS)
