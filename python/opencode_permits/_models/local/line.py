"""The requests that wait for one local server, and which of them go next.

The line is kept here and not in the server, whose queue is blind to what it has cached and loaded,
and where opencode's timeout runs.
"""

from collections import deque
from enum import Enum, auto
from math import inf

from .conversations import TURN_SECONDS
from .loaded import Kind, Loaded
from .model import CacheUse, Ending, Model
from .swaps import Swaps
from .visit import Visit

# No person asks three questions within this time. A script does, and its prompts take their turn.
_BURST = 2.0
# After this many, the longest waiter counts as a question too, so that they starve nobody.
_QUESTIONS_IN_A_ROW = 3


class Obstacle(Enum):
    ANOTHER_MODEL = auto()
    LOADING = auto()
    NO_SLOT = auto()
    NO_PLACE = auto()


class Line:
    def __init__(self) -> None:
        self.models: dict[str, Model] = {}
        self.swaps = Swaps()
        self.obstacles: dict[str, Obstacle] = {}
        """For each model, what its first waiter waits for."""
        self._questions: deque[float] = deque([-inf, -inf], maxlen=2)
        self._in_a_row = 0

    def see(self, loaded: Loaded, now: float) -> int:
        """Take in what the server has said. Returns the number of swaps that this shows."""
        if loaded.model not in self.models:
            self.models[loaded.model] = Model(loaded)
        self.models[loaded.model].see(loaded)
        if loaded.kind is Kind.MLX:  # it holds one model
            self.swaps.make_rivals(loaded.model, self.models.keys() - {loaded.model}, now)
        if (running := loaded.running) is None:
            return 0
        for model in self.models.values():
            model.see(model.loaded._replace(running=running))
        # Halfway through a swap, the old model is gone and the new one is not there yet.
        is_loading = any(model.must_load and model.out for model in self.models.values())
        return 0 if is_loading and running < self.swaps.running else self.swaps.see(running, now)

    def join(self, visit: Visit) -> None:
        """The line must have seen its model."""
        if visit.is_question:
            visit.is_question = visit.arrived - self._questions[0] > _BURST
            self._questions.append(visit.arrived)
        self.models[visit.model].join(visit)

    def admit(self, visit: Visit, now: float) -> None:
        model, others = self.models[visit.model], set[str]()
        if model.must_load:
            others = {name for name, other in self.models.items() if other.must_load and other.out}
            others = (others | self.swaps.running) - {visit.model}
        self.swaps.start(visit.model, now, may_push_out=others)
        model.admit(visit, now)
        self._in_a_row = self._in_a_row + 1 if visit.is_question else 0
        if self._in_a_row >= _QUESTIONS_IN_A_ROW:
            passed = (v for each in self.models.values() for v in each.waiting if not v.is_question)
            if oldest := min(passed, key=lambda other: other.arrived, default=None):
                oldest.is_question, self._in_a_row = True, 0

    def admit_all(self, now: float) -> list[Visit]:
        """Returns those that may go."""
        admitted = []
        while visit := self._next(now):
            self.admit(visit, now)
            admitted.append(visit)
        return admitted

    def answer(self, visit: Visit, now: float) -> None:
        self.models[visit.model].answer(visit, now)
        self._end_the_load(visit, now)

    def end(self, visit: Visit, ending: Ending, now: float) -> CacheUse | None:
        if visit.sent is not None and visit.answered is None:
            self._end_the_load(visit, now)
        if ending.no_room:
            others = {name: model for name, model in self.models.items() if name != visit.model}
            in_use = [n for n, m in others.items() if m.out or now < m.demand().due_back]
            self.swaps.refused(visit.model, in_use, now)
        return self.models[visit.model].end(visit, ending, now)

    def give_up(self, session: str) -> None:
        """The session waits for a child, which may well need its place."""
        for model in self.models.values():
            model.conversations.give_up(session)

    def _end_the_load(self, visit: Visit, now: float) -> None:
        if self.models[visit.model].must_load:
            self.swaps.load_ended(visit.model, now - (visit.sent or now), now)

    def _next(self, now: float) -> Visit | None:
        self.obstacles = {}
        waiting = [v for model in self.models.values() for v in model.waiting if not v.is_paused]
        if not waiting:
            return None
        demands = {name: model.demand() for name, model in self.models.items()}
        for visit in sorted(waiting, key=self._rank):
            model, is_question = self.models[visit.model], visit.is_question
            obstacle: Obstacle | None
            if self.swaps.rival_in_the_way(visit.model, demands, now, is_question=is_question):
                obstacle = Obstacle.ANOTHER_MODEL
            elif (obstacle := _obstacle_in(model, visit, now)) is None:
                return visit
            self.obstacles.setdefault(visit.model, obstacle)
        return None

    def _rank(self, visit: Visit) -> tuple[bool, float]:
        """Those that have begun go first, as do higher priorities, but only by a head start.

        If all stay warm, to begin late would only leave one to end alone, at an idle server.
        """
        model = self.models[visit.model]
        is_new = model.places is not None and model.conversations.of(visit).is_new
        return not visit.is_question, visit.arrived + TURN_SECONDS * (is_new + 4 * visit.priority)


def _obstacle_in(model: Model, visit: Visit, now: float) -> Obstacle | None:
    if model.given is not None:
        return Obstacle.NO_SLOT if 0 < model.given <= len(model.out) else None
    if not model.has_a_place(visit, now):
        return Obstacle.NO_PLACE
    if not model.has_a_slot(visit, now):
        return Obstacle.LOADING if model.must_load else Obstacle.NO_SLOT
    return None
