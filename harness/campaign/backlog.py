"""Sightings that wait for triage."""

from collections.abc import Collection

from ...generators.features import Feature
from ...generators.types import Type
from ..outcomes import Lane
from ..triage.sightings import Conclusion, Sighting
from ..triage.steering import Lesson, explains


def carriage_keys(sighting: Sighting) -> list[tuple[Lane, str, str, Type]]:
    feature = sighting.feature
    types = [feature.type.of(element) for element in feature.elements] if feature else []
    return [(sighting.lane, sighting.recipe.variant, sighting.fault.stage, type_) for type_ in types]


def chain_keys(sighting: Sighting) -> list[object]:
    return [(sighting.recipe, sighting.fault.op)] if sighting.chain else []


class Backlog:
    """Probes repeat each other, so only the first of a kind is triaged.

    A fault of one op shows in its probe at every type. A fault in merely loading and storing a type shows in
    that type's probe of every op.
    """

    def __init__(self) -> None:
        self.waiting: list[Sighting] = []
        self.in_triage: list[Sighting] = []
        self.by_alias: dict[str, str] = {}  # these three give the id of a finding
        self.by_carriage: dict[tuple[Lane, str, str, Type], str] = {}
        self.by_probe: dict[tuple[Lane, Feature | None], str] = {}

    @property
    def distinct(self) -> int:
        return len({sighting.aliases[-1:] or sighting for sighting in self.waiting})

    def settle(self, on_file: Collection[str]) -> list[Conclusion]:
        """Removes the sightings that an earlier one answers for."""
        settled: list[Conclusion] = []
        waiting, self.waiting = self.waiting, []
        for sighting in waiting:
            draft = sighting.draft
            names = (alias if alias in on_file else self.by_alias.get(alias) for alias in sighting.aliases)
            if name := next(filter(None, names), None):
                settled.append(Conclusion(name, sighting.count, draft.ops, draft.types))
            elif name := next(filter(None, map(self.by_carriage.get, carriage_keys(sighting))), None):
                settled.append(Conclusion(name, sighting.count, [], []))
            else:
                self.waiting.append(sighting)
                continue
            self.by_probe.setdefault((sighting.lane, sighting.feature), name)
        return settled

    def settle_chains(self, lessons: dict[str, list[Lesson]]) -> list[Conclusion]:
        """Removes the wrong values that came by a chain of ops that is on file, by the finding's id."""
        settled: list[Conclusion] = []
        for sighting in [one for one in self.waiting if one.chain]:
            for name, some in lessons.items():
                if any(explains(lesson, sighting.recipe, sighting.chain) for lesson in some):
                    settled.append(Conclusion(name, sighting.count, [], []))
                    self.waiting.remove(sighting)
                    break
        return settled

    def take(self, most: int) -> list[Sighting]:
        """The oldest, with others of its lane, as those share batches.

        Probes go first and by themselves, since a random kernel takes several times as many rounds.
        """
        probes = [sighting for sighting in self.waiting if sighting.feature]
        return self.take_from(probes, most) or self.take_from(self.waiting, most)

    def take_from(self, waiting: list[Sighting], most: int) -> list[Sighting]:
        busy = {key for sighting in self.in_triage for key in self.answers_for(sighting)}
        taken: list[Sighting] = []
        for sighting in waiting:
            shares = not taken or (taken[0].lane == sighting.lane and len(taken) < most)
            awaited = [*sighting.aliases, *carriage_keys(sighting), *chain_keys(sighting)]
            if shares and (sighting.is_carrier or busy.isdisjoint(awaited)):
                taken.append(sighting)
                busy.update(self.answers_for(sighting))
        self.waiting = [sighting for sighting in self.waiting if sighting not in taken]
        self.in_triage += taken
        return taken

    @staticmethod
    def answers_for(sighting: Sighting) -> list[object]:
        carriage = carriage_keys(sighting) if sighting.is_carrier else []
        return [*sighting.aliases[:1], *carriage, *chain_keys(sighting)]

    def finish(self, sightings: list[Sighting], conclusions: list[Conclusion]) -> None:
        self.in_triage = [sighting for sighting in self.in_triage if sighting not in sightings]
        for sighting, conclusion in zip(sightings, conclusions):
            self.by_probe.setdefault((sighting.lane, sighting.feature), conclusion.id)
            if sighting.is_carrier and sighting.feature and sighting.feature.op not in conclusion.ops:
                self.by_carriage.update(dict.fromkeys(carriage_keys(sighting), conclusion.id))
            else:
                self.by_alias.update(dict.fromkeys(sighting.aliases[:1], conclusion.id))
