"""Sightings that wait for triage."""

from ...generators.features import Feature
from ..outcomes import Lane
from ..triage.sightings import Conclusion, Sighting


class Backlog:
    """A fault of one op shows in its probe at every type, so only the first of those is triaged."""

    def __init__(self) -> None:
        self.waiting: list[Sighting] = []
        self.in_triage: list[Sighting] = []
        self.resolved: dict[str, str] = {}  # from a probe's own id to the finding that triage made of it
        self.resolved_probes: dict[tuple[Lane, Feature | None], str] = {}

    @property
    def distinct(self) -> int:
        return len({sighting.aliases[-1:] or sighting for sighting in self.waiting})

    def settle(self) -> list[Conclusion]:
        """Removes the sightings that an earlier one answers for."""
        settled: list[Conclusion] = []
        waiting, self.waiting = self.waiting, []
        for sighting in waiting:
            draft = sighting.draft.finding
            if name := next(filter(None, map(self.resolved.get, sighting.aliases)), None):
                self.resolved_probes[sighting.lane, sighting.feature] = name
                settled.append(Conclusion(name, sighting.count, draft.ops, draft.types))
            else:
                self.waiting.append(sighting)
        return settled

    def take(self, most: int) -> list[Sighting]:
        """The oldest, with others of its lane, as those share batches."""
        busy = {sighting.aliases[0] for sighting in self.in_triage if sighting.aliases}
        taken: list[Sighting] = []
        for sighting in self.waiting:
            if (
                busy.isdisjoint(sighting.aliases)
                and len(taken) < most
                and (not taken or taken[0].lane == sighting.lane)
            ):
                taken.append(sighting)
                busy.update(sighting.aliases[:1])
        self.waiting = [sighting for sighting in self.waiting if sighting not in taken]
        self.in_triage += taken
        return taken

    def finish(self, sightings: list[Sighting], conclusions: list[Conclusion]) -> None:
        self.in_triage = [sighting for sighting in self.in_triage if sighting not in sightings]
        for sighting, conclusion in zip(sightings, conclusions):
            self.resolved.update(dict.fromkeys(sighting.aliases[:1], conclusion.id))
            self.resolved_probes[sighting.lane, sighting.feature] = conclusion.id
