"""Commands with which a person overrules the sidecar."""

import click

from .arguments import Duration
from .output import say


@click.command(short_help="Start a waiter now.")
@click.argument("key")
def allow(key: str) -> None:
    """Start the waiter that `status` lists as KEY now, past every limit. It is counted.

    \b
    Example:
      opencode-permits allow 3fa12
    """
    from .._client.connection import call

    allowed = call("lease.allow", {"key": key})
    label = allowed["label"]
    say(f"Started {label}." if allowed["started"] else f"{label} is running already.")


@click.command(short_help="Start nothing new but light commands.")
def pause() -> None:
    """Start nothing new on this machine but light commands, until `resume`.

    What runs goes on, and so does whatever a running command starts. Agents wait before their
    next model request or heavy command.
    """
    from .._client.connection import call

    call("queue.pause")
    say("Paused: nothing new starts but light commands, until `opencode-permits resume`.")


@click.command()
def resume() -> None:
    """End a pause."""
    from .._client.connection import call

    say("Resumed." if call("queue.resume")["resumed"] else "Nothing was paused.")


@click.command(short_help="Change a pool's limit now.")
@click.argument("pool")
@click.argument("value", required=False)
@click.option(
    "--for", "seconds", type=Duration(most=21 * 86400), help="Undo it after this long, such as 30m."
)
@click.option("--reset", is_flag=True, help="Remove the override. What was learnt stays.")
def limit(pool: str, value: str | None, seconds: float | None, reset: bool) -> None:
    """Set POOL's limit to VALUE now, for a while or until --reset. 0 is no limit.

    \b
    Examples:
      opencode-permits limit builds 2
      opencode-permits limit subagent:machine 8 --for 30m
      opencode-permits limit memory:machine 2GB
      opencode-permits limit cpus:machine 4cores
      opencode-permits limit builds --reset
    """
    from .._client.steering import permits_in, set_limit

    if reset == (value is not None):
        raise click.UsageError("give either VALUE or --reset")
    if reset and seconds:
        raise click.UsageError("--for goes with a VALUE, and not with --reset")
    try:
        permits = None if value is None else permits_in(value, pool)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="VALUE") from None
    for warning in set_limit(pool, permits, seconds, say):
        say(warning, err=True)


@click.command(short_help="Forget what was learnt.")
@click.argument("pool", required=False)
def forget(pool: str | None) -> None:
    """Forget what was learnt of POOL, or of everything, and reopen what a refusal has closed.

    \b
    Examples:
      opencode-permits forget zai              the provider's limits and quotas
      opencode-permits forget requests:zai/glm one pool
      opencode-permits forget memory:machine   what commands cost
    """
    from .._client import steering

    say("\n".join(steering.forget(pool)))


@click.command(short_help="Stop what a command has left running.")
@click.argument("pid", type=int)
def kill(pid: int) -> None:
    """Stop the leftover that `status` lists with PID, and all else that its command started.

    \b
    Example:
      opencode-permits kill 4242
    """
    from .._client.connection import call

    call("leftover.stop", {"pid": pid})
    say(f"Stopping {pid}, and all else that its command left running.")


@click.command(short_help="Free a stuck lease for good.")
@click.argument("key")
def revoke(key: str) -> None:
    """Free the lease, or fail the waiter, that `status` lists as KEY.

    Running work is not stopped; it is no longer counted.

    \b
    Example:
      opencode-permits revoke 3fa12
    """
    from .._client.connection import call
    from .._client.shared import reach_if_possible

    reach_if_possible()
    call("lease.revoke", {"key": key})
    say(f"Revoked {key}.")
