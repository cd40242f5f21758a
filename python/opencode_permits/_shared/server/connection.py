"""Two connections to the server: one runs the script, and one hears of grants and announcements.

They are valkey-py's plain connections and not its client, which reconnects and repeats by itself.
After a break nobody knows what the server has applied or published, so the caller must hear of it.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

from pydantic import TypeAdapter, ValidationError
from valkey import exceptions
from valkey.asyncio import ConnectionPool, SSLConnection

from ..._config.shared import URL_VARIABLE, Address
from ..._text import printable
from .messages import Announcement, Call, EntryState, Reply
from .trouble import SharedError

ANSWERS_WITHIN = 2.0
# All that a user needs. Agents' commands inherit the URL, so this names no category of commands:
# `@write` has FLUSHALL, which no key pattern restrains. Only `doctor` uses INFO.
COMMANDS = (
    "-@all +eval +evalsha +subscribe +publish +ping +time +info +exists +pexpireat"
    " +hget +hmget +hgetall +hkeys +hset +hsetnx +hdel"
    " +zadd +zrem +zscore +zrange +zrangebylex +zrangebyscore"
)
_PARTS = "pools", "ledger", "relay", "call"
_SCRIPT = "".join((files(__package__) / f"{part}.lua").read_text("utf-8") for part in _PARTS)
_ANNOUNCEMENTS = TypeAdapter(list[Announcement])
_ENTRIES = TypeAdapter(list[EntryState])


class Connection:
    """Each method raises SharedError, after which the connection is only fit to be closed."""

    def __init__(self, address: Address, machine: str) -> None:
        self._address = address
        # The braces keep a namespace's keys on one node, where a service has several.
        prefix = f"opencode-permits:{{{address.namespace}}}:"
        self._keys = [prefix + key for key in ("marker", "state", "index", "timers")]
        self._channel, self._machine = f"{prefix}news:", machine
        # A missing script is the sign of a restart. Each namespace must see that sign for itself.
        self._script = f"-- {address.namespace} {address.database}\n{_SCRIPT}"
        self._sha = hashlib.sha1(self._script.encode(), usedforsecurity=False).hexdigest()
        try:
            pool = ConnectionPool.from_url(address.url or "")
            # Whatever the URL asks for: `news` would not know a grant in any other form.
            pool.connection_kwargs |= {"protocol": 2, "decode_responses": False}
            pool.connection_kwargs["socket_timeout"] = None
            if pool.connection_class is SSLConnection:
                pool.connection_kwargs.setdefault("ssl_check_hostname", True)
            make: Any = pool.make_connection
            self._calls, self._news = make(), make()
        except (ValueError, TypeError, exceptions.ValkeyError):
            # The library's own message may quote a part of the password.
            fix = "write it as redis://USER:PASSWORD@HOST:PORT/DB, with the password URL-encoded"
            raise SharedError(f"shared.url or {URL_VARIABLE} is not a valid URL", fix) from None

    async def open(self) -> None:
        with self._explained():
            # Longer, because TLS and a password take several round trips.
            async with asyncio.timeout(2 * ANSWERS_WITHIN):
                await self._calls.connect()
                for name in self._machine, "all":
                    await self._news.send_command("SUBSCRIBE", self._channel + name)
                    await self._news.read_response()

    async def close(self) -> None:
        for connection in self._calls, self._news:
            with suppress(exceptions.ValkeyError, OSError):
                await connection.disconnect(nowait=True)

    async def call(self, call: Call) -> Reply:
        text = json.dumps(call, ensure_ascii=False).encode(errors="replace")
        with self._explained():
            async with asyncio.timeout(ANSWERS_WITHIN):
                try:
                    head, entries = await self._run("EVALSHA", self._sha, text, 0)
                except exceptions.NoScriptError:
                    head, entries = await self._run("EVAL", self._script, text, 1)
            reply = Reply.model_validate_json(head)
            reply.entries = _ENTRIES.validate_json(entries)
            return reply

    async def eviction_policy(self) -> str:
        """From INFO, since the right to CONFIG GET would also show the server's passwords."""
        with self._explained():
            async with asyncio.timeout(2 * ANSWERS_WITHIN):
                await self._calls.send_command("INFO", "memory")
                info = await self._calls.read_response()
        if found := re.search(rb"^maxmemory_policy:([\w-]{1,40})", info, re.MULTILINE):
            return found[1].decode()
        raise SharedError(f"{self._address.server} does not tell it", "ask whoever runs it")

    async def news(self) -> str | list[Announcement]:
        """Text is as `Reply.news`. A quiet connection is pinged, in case it has died in silence."""
        pinged = False
        while True:
            with self._explained():
                message = await self._news.read_response(timeout=ANSWERS_WITHIN)
                if message is None and pinged:
                    raise TimeoutError
                if pinged := message is None:
                    await self._news.send_command("PING")
                if message and message[0] == b"message":
                    text = str(message[2].decode(errors="replace"))
                    return _ANNOUNCEMENTS.validate_json(text) if text[:1] == "[" else text

    async def _run(self, command: str, script: str, call: bytes, was_missing: int) -> Any:
        arguments = *self._keys, call, was_missing, self._channel
        await self._calls.send_command(command, script, len(self._keys), *arguments)
        return await self._calls.read_response()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.ValkeyError, OSError, ValidationError) as error:
            raise _explain(error, self._address) from None


def _explain(error: Exception, address: Address) -> SharedError:
    # A server that does not know a command quotes its arguments, and those of AUTH are secret.
    words = printable(address.hide(str(error)).partition(", with args")[0].rstrip("."), 200)
    server = address.server
    said = str(error).lower() if isinstance(error, exceptions.ResponseError) else ""
    if isinstance(error, exceptions.AuthenticationError) or "'auth'" in said:
        fix = f"give the right user and password in shared.url or {URL_VARIABLE}"
        return SharedError(f"{server} refused the password ({words})", fix)
    if "'eval" in said or "scripting" in said:
        fix = "use a server that has Lua scripting, and allow the user EVAL and EVALSHA"
        return SharedError(f"{server} does not run scripts ({words})", fix)
    if isinstance(error, exceptions.NoPermissionError) or "permission" in said or "acl" in said:
        names = f"opencode-permits:{{{address.namespace}}}:*"
        fix = f"allow the user `~{names} &{names} {COMMANDS}`"
        return SharedError(f"{server} denied access ({words})", fix)
    if "certificate verify" in str(error):
        fix = "use the host name in its certificate, and add ?ssl_ca_certs=FILE for your own CA"
        return SharedError(f"{server} is not trusted ({words})", fix)
    if isinstance(error, ValidationError):
        fix = "choose a shared.namespace that nothing else writes to"
        return SharedError(f"{server} gave an answer that cannot be read", fix, may_pass=True)
    fix = "check that the server runs, takes writes and can be reached from here"
    return SharedError(f"cannot use {server} ({words or 'no answer'})", fix, may_pass=True)
