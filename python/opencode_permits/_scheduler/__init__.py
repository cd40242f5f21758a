"""Work, the clock, lending, wait cycles, and the only dispatch. It knows no opencode or socket."""

from .clock import Alarm, AwakeClock, Clock
from .scheduler import Scheduler
from .work import About, Id, Priority, Stage, Timing, Work

__all__ = [
    "About",
    "Alarm",
    "AwakeClock",
    "Clock",
    "Id",
    "Priority",
    "Scheduler",
    "Stage",
    "Timing",
    "Work",
]
