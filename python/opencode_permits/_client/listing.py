"""What runs and waits, and what a person has set. The latter holds while no sidecar runs, too."""

import time
from typing import Any

from .connection import ask_if_running


def leases() -> dict[str, Any]:
    """Every pool, lease and waiter on the machine: the answer of `lease.list`."""
    return ask_if_running("lease.list") or _stored()


def _stored() -> dict[str, Any]:
    from .._config.overrides import limits_in_force, load_temporary  # loads pydantic

    now, temporary = time.time(), load_temporary()
    pools = [
        {"name": name, "limit": limit, "used": 0, "waiting": 0, "overridden": True}
        | _if_any("overrideEndsInMs", temporary.at(now).ends_in_ms(name, now))
        for name, limit in sorted(limits_in_force(now).items())
    ]
    pause = _if_any("queuePausedMs", temporary.paused_ms(now))
    return {"pools": pools, "leases": [], "waiting": [], **pause}


def _if_any(key: str, value: int | None) -> dict[str, Any]:
    return {} if value is None else {key: value}
