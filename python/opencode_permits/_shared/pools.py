"""Gives each stage that claims shared pools to the link of its server and namespace."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._config.options import Options
from .._config.shared import DEFAULT_NAMESPACE, URL_VARIABLE, Address
from .._pools import Sharing, parse, sharing_of
from .._scheduler import Scheduler, Stage, Work
from .._store.store import Store
from .news import Learner, News
from .server.trouble import SharedError

if TYPE_CHECKING:
    from .link import Link


class SharedPools:
    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        warn: Callable[[str], None],
        is_stopping: Callable[[], bool],
    ) -> None:
        self._scheduler = scheduler
        self._store = store
        self._warn = warn
        self._is_stopping = is_stopping
        self._servers: dict[str, list[str]] = {}  # by namespace, in the order of first use
        self._links: dict[Address, Link] = {}
        self._link_of: dict[Stage, Link] = {}
        self._learner: Learner
        scheduler.share_through(self)

    def learn_through(self, learner: Learner) -> None:
        """Call before any work claims a shared pool."""
        self._learner = learner

    def progress(self, work: Work) -> str | None:
        return self._learner.progress(work)

    def hear(self, news: News) -> None:
        """Passes on a link's news, without this machine's requests, which are counted already."""
        ours = tuple(f"{link.machine}." for link in self._links.values())
        others = [seen for seen in news.requests if not seen.id.startswith(ours)]
        if others or news.learnt or news.complete:
            self._learner.hear(news._replace(requests=others))

    def terms(self, options: Options, url_in_environment: str | None) -> Sharing | None:
        """None if the options share nothing. The environment is that of whoever has the options."""
        if not options.shares:
            return None
        url = options.shared.url or url_in_environment or os.environ.get(URL_VARIABLE) or None
        ttl_is_given = "ttl_ms" in options.lease.model_fields_set
        return self.terms_at(
            Address(url, options.shared.namespace),
            allow=options.sidecar.on_unavailable == "allow",
            ttl=options.lease.ttl_ms / 1000 if ttl_is_given else None,
        )

    def terms_at(self, address: Address, *, allow: bool, ttl: float | None) -> Sharing:
        servers = self._servers.setdefault(address.namespace, [])
        if address.url and address.server not in servers:
            servers.append(address.server)
        number = servers.index(address.server) + 1 if address.url else 1
        namespace = "" if address.namespace == DEFAULT_NAMESPACE else f"/{address.namespace}"
        prefix = f"shared{namespace}{f'~{number}' if number > 1 else ''}:"
        return Sharing(address, prefix, allow, ttl)

    def link(self, sharing: Sharing) -> "Link":
        """The link to that server. It stays connected for a while from now, even with no work."""
        if sharing.address not in self._links:
            from .link import Link

            self._links[sharing.address] = Link(
                sharing, self._scheduler, self._store, self, self._warn, self._is_stopping
            )
        link = self._links[sharing.address]
        link.keep_open()
        return link

    async def may_start(self, stage: Stage) -> bool:
        """False if the stage's lease has lapsed, or a pool has closed, since it was granted."""
        link = self._link_of.get(stage)
        return (link is None or await link.confirm(stage)) and not stage.outcome

    def in_use(self) -> list["Link"]:
        """One open link for each namespace: if it has several logins, the one used last."""
        links = sorted(self._links.values(), key=lambda link: link.used_at)
        return list({link.prefix: link for link in links if link.is_open}.values())

    def link_to(self, pool: str) -> "Link | None":
        """None once this machine has stopped using the pool's server."""
        return next((link for link in self.in_use() if link.prefix == parse(pool).prefix), None)

    async def revoke(self, key: str) -> bool:
        """False if no other machine has an entry of that key. Raises SharedError."""
        for link in self.in_use() if "-" in key else ():  # only a shared entry's key has a dash
            entries = (await link.listing()).entries
            if ids := [e.id for e in entries if e.key == key and e.status != "revoked"]:
                await link.ask("revoke", *ids)
                return True
        return False

    async def override(self, name: str, limit: int | None) -> None:
        """For every machine. Raises SharedError."""
        if (link := self.link_to(name)) is None:
            fix = "run `opencode-permits limit` in a folder whose config shares it"
            raise SharedError("this sidecar does not know that pool's server", fix)
        pool = parse(name).unshared
        await link.ask(
            "limits", {"pool": pool} if limit is None else {"pool": pool, "limit": limit}
        )

    def changed(self, stage: Stage) -> None:
        before = self._link_of.pop(stage, None)
        link = self.link(sharing_of(stage.shared)) if stage.shared and not stage.outcome else None
        if before and before is not link:
            before.remove(stage)
        if link:
            self._link_of[stage] = link
            link.put(stage)
