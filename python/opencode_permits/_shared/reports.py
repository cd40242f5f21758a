"""Tells the server how one model request goes, so that all machines learn from it."""

import asyncio
import secrets
import time
from collections.abc import Mapping

from .._models.claims import used_by
from .._models.hosted.headers import stated_quotas
from .._models.hosted.per_minute import MINUTE
from .._outcome import Meaning, Outcome, Refusal, Resend
from .._pools import Requests, RequestsPerMinute, TokensPerMinute, plain
from .._scheduler import Stage
from .link import Link
from .server.messages import OWN_LIMIT, Item, Verdict

_LOSSES = {Meaning.OVERFLOW: "an overflow", Meaning.CRASH: "a crash"}


class Report:
    """Of a request that has been sent. `gates` are the keys of `gate_keys`."""

    def __init__(self, link: Link, stage: Stage, gates: list[str], *, adaptive: bool) -> None:
        self.answered = False
        self._link = link
        self._stage = stage
        self._key = gates[0]
        self._about: Item = {"gates": list(map(Requests, gates)), "adaptive": adaptive}
        self._verdict: asyncio.Future[Verdict | None] | None = None

    def answering(self) -> None:
        self.answered = True
        id = self._link.statement.id(self._stage) or ""
        self._link.next_parcel().answering.append(self._about | {"id": id})

    def learn_quotas(self, headers: Mapping[str, str]) -> None:
        follows = {plain(claim.pool) for claim in self._stage.shared if claim.limit is None}
        pools = RequestsPerMinute(self._key), TokensPerMinute(self._key)
        for pool, quota in zip(pools, stated_quotas(headers, time.time()), strict=True):
            if quota and pool in follows:
                self._link.next_parcel().quotas.append(
                    {
                        "id": secrets.token_hex(8),
                        "pool": pool,
                        "limit": quota.limit,
                        "remaining": quota.limit if quota.remaining is None else quota.remaining,
                        "lasts": round(min(quota.reset or MINUTE, MINUTE) * 1000),
                    }
                )

    def ended(self, outcome: Outcome, refusal: Refusal | None, counts_for: float) -> None:
        """Call in the same turn as the stage is dropped, so that both go out in one call."""
        for claim in self._stage.shared:
            pool = plain(claim.pool)
            weight, least = used_by(claim._replace(pool=pool), outcome)
            if isinstance(pool, RequestsPerMinute | TokensPerMinute) and weight > 0:
                limit = OWN_LIMIT if claim.limit is None else claim.limit
                use = {"pool": pool, "limit": limit, "weight": weight, "least": least}
                self._link.spends.add({"id": secrets.token_hex(8), **use}, counts_for)
        if refusal and refusal.meaning is not Meaning.FINAL:
            report = self._about | {"refusal": _item(refusal)}
            self._verdict = self._link.next_parcel().end(self._stage, report)
        elif self.answered and refusal is None:
            self._link.next_parcel().end(self._stage, self._about)

    async def verdict(self) -> tuple[Resend, bool]:
        """How to send it again, and whether other requests succeed."""
        verdict = await self._verdict if self._verdict and not self._link.outage.trouble else None
        return (Resend[verdict.resend], verdict.others_succeed) if verdict else (Resend.NO, False)


def _item(refusal: Refusal) -> Item:
    cause = f"a {refusal.status}" if refusal.status else "an error mid-stream"
    return {
        "meaning": refusal.meaning.name,
        "wait": round((refusal.wait or 0) * 1000),
        "cause": _LOSSES.get(refusal.meaning, cause),
    }
