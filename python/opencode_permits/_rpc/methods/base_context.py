"""The private methods with which the shim gives sessions a shared base context."""

from pathlib import Path

from ..._model import Answer, Model
from ..._precache.alignment import Prefix, can_repeat, preamble
from ..._precache.snapshot import Snapshot
from ..connection import Connection
from .registry import method


class BaseQuery(Model):
    since: Snapshot | None = None
    """What the session's root was given."""


class Base(Answer):
    text: str
    """The block, or with `since` the update to it. Empty if there is none."""
    snapshot: Snapshot | None = None


@method("_host.base")
async def base(connection: Connection, params: BaseQuery) -> Base:
    project = connection.project
    if (options := project.options.precache) is None:
        return Base(text="")
    block = await connection.services.bases.current(Path(project.folder), options, project.warn)
    if block is None:
        return Base(text="")
    if params.since:
        return Base(text=block.update_since(params.since))
    return Base(text=block.text, snapshot=block.snapshot)


class AlignmentQuery(Model):
    own: Prefix
    offered: Prefix
    """What the child has been repeating, or at first its parent's."""


class Alignment(Answer):
    preamble: list[str | int] | None
    """Null if the child sends its own prefix. A number stands for that part of its own prompt."""


@method("_host.align")
async def align(connection: Connection, params: AlignmentQuery) -> Alignment:
    aligns = can_repeat(params.own, params.offered)
    return Alignment(preamble=preamble(params.own, params.offered) if aligns else None)
