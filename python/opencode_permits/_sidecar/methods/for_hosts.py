"""The methods that the shim calls."""

import re
from pathlib import Path

from ..._errors import Code, RpcError
from ..._version import VERSION
from .. import private
from ..public import Nothing
from .registry import Context, method


@method("_host.hello")
async def hello(context: Context, params: private.Hello) -> Nothing:
    if params.may_replace and _release(params.version) > _release(VERSION):
        context.stop(f"a shim of version {params.version} connected")
        raise RpcError(Code.STOPPING, "making way for a newer sidecar")
    if params.protocol != private.PROTOCOL:
        raise RpcError(
            Code.WRONG_VERSION,
            f"the plugin is version {params.version} and the sidecar {VERSION}. Upgrade the older"
            " one, run `opencode-permits stop` and restart opencode",
        )
    return Nothing()


@method("_host.attach")
async def attach(context: Context, params: private.Attach) -> private.Plan:
    return context.host.attach(params)


@method("_host.begin")
async def begin(context: Context, params: private.Begin) -> private.Admission:
    return await context.host.begin(params)


@method("_host.update")
async def update(context: Context, params: private.Update) -> Nothing:
    context.host.update(params)
    return Nothing()


@method("_host.finish")
async def finish(context: Context, params: private.Finish) -> private.Verdict:
    return context.host.finish(params)


@method("_host.base")
async def base(context: Context, params: private.BaseQuery) -> private.Base:
    project, options = context.host.site
    if options.precache is None:
        return private.Base(text="")
    block = await context.bases.current(Path(project), options.precache, context.host.warn)
    if block is None:
        return private.Base(text="")
    if params.since:
        return private.Base(text=block.update_since(params.since))
    return private.Base(text=block.text, snapshot=block.snapshot)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
