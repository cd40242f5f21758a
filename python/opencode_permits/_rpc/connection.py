"""What a method can reach: its connection's own work, and what all connections share."""

from collections.abc import Callable
from dataclasses import dataclass

from .._history.notices import Notices
from .._history.statistics import Statistics
from .._history.waits import Waits
from .._machine.admission import MachinePools
from .._model import Answer
from .._models.admission import ModelRequests
from .._precache.bases import Bases
from .._scheduler import Scheduler
from .._shared.pools import SharedPools
from .client import Client
from .notifications import Peer
from .project import Project
from .steering import Steering


@dataclass(frozen=True)
class Services:
    scheduler: Scheduler
    models: ModelRequests
    machine: MachinePools
    shared: SharedPools
    bases: Bases
    statistics: Statistics
    notices: Notices
    waits: Waits
    steering: Steering
    stop: Callable[[str], None]


class Connection:
    def __init__(
        self, services: Services, send: Callable[[str, Answer], None], abort: Callable[[], None]
    ) -> None:
        self.services = services
        self.client = Client(services.scheduler, Peer(send, abort, services.statistics.warned))
        # What to tell a shim that speaks another protocol, in place of any other error.
        self.mismatch: str | None = None
        self._project: Project | None = None

    @property
    def is_shim(self) -> bool:
        return self._project is not None

    @property
    def project(self) -> Project:
        if self._project is None:
            services = self.services
            self._project = Project(
                self.client, services.models, services.machine, services.shared, services.waits
            )
            self.services.notices.subscribe(self._project, self.client.peer)
        return self._project

    def close(self) -> None:
        self.services.notices.unsubscribe(self._project)
        self.client.close()
        if self._project:
            self._project.close()
