"""What a reduced fault teaches about which kernels would only hit it again."""

from dataclasses import replace
from typing import NamedTuple

from ...backends.model import Recipe
from ...backends.pipelines import index_width
from ...generators.catalogue import ELEMENTWISE
from ...generators.features import Feature, feature_of
from ...generators.ir import Kernel, Op
from ..cases import ADDRESSING, computing_ops
from .dataflow import Dataflow
from .failing import TYPE_CLASSES, Failing
from .identity import emulated_width, endless_loop, integer_ranges, signless

SPECIAL_SOURCES = {"constants": "arith.constant", "flags": "flags"}


class Trait(NamedTuple):
    """An op in a kernel. An empty field matches anything."""

    op: str
    elements: str = ""
    shape: str = ""  # "vector", if it must be one


class Lesson(NamedTuple):
    """Kernels with all these traits and this link fail under a recipe with this variant and these passes."""

    path: str  # "" for every path
    variant: str
    passes: frozenset[str]
    traits: frozenset[Trait]
    link: tuple[str, str] | None  # an op and the op that takes its result
    narrow_index: bool = False  # only where the index has 32 bits

    def applies(self, recipe: Recipe) -> bool:
        right_place = self.path in ("", recipe.path) and self.variant in ("default", recipe.variant)
        right_place &= not self.narrow_index or index_width(recipe) == 32
        return right_place and all(name in recipe.pre_passes for name in self.passes)

    @property
    def bans_a_feature(self) -> bool:
        return self.link is None and len(self.traits) == 1


def traits_of(feature: Feature) -> set[Trait]:
    shapes = ("", "vector") if feature.type.shape else ("",)
    return {
        Trait(feature.op, elements, shape)
        for elements in ("", " ".join(feature.elements))
        for shape in shapes
    }


def narrowest_trait(feature: Feature) -> Trait:
    """A fault that survived the move to the plainest types is taken to be there at every type."""
    everywhere = feature.op in ELEMENTWISE and all(TYPE_CLASSES.get(e) == "" for e in feature.elements)
    return Trait(
        feature.op, "" if everywhere else " ".join(feature.elements), "vector" * bool(feature.type.shape)
    )


def lesson_of(failing: Failing) -> Lesson | None:
    failing = failing.as_met or failing
    if not failing.reduced or not failing.core:
        return None
    recipe = failing.outcome.recipe
    if emulated_width(failing) or integer_ranges(failing):  # the last op would show it after any other
        failing = replace(failing, core=failing.core[-1:], special=())
    if endless_loop(failing) and (loops := [op for op in failing.core if op.regions]):
        failing = replace(failing, core=loops[:1], special=())
    names = set(failing.ops)
    sources = names if len(failing.core) > 1 else {SPECIAL_SOURCES[name] for name in failing.special}
    links = [
        link for link in links_of(failing.outcome.case.kernel) if link[0] in sources and link[1] in names
    ]
    return Lesson(
        "" if failing.wide_index else failing.path,
        "default" if failing.wide_index else recipe.variant,
        frozenset(failing.pass_names),
        frozenset(map(narrowest_trait, failing.features)),
        links[-1] if links else None,
        failing.wide_index,
    )


def telling_ops(kernel: Kernel) -> list[Op]:
    """A batch's kernels all form their addresses alike, so a lesson that fitted those would stop all."""
    computing = set(computing_ops(kernel))
    return [op for op in kernel.walk() if op in computing or op.name not in ADDRESSING]


def links_of(kernel: Kernel) -> list[tuple[str, str]]:
    """In program order. An op's flags count as something that it takes."""
    producers = kernel.producers()
    links: list[tuple[str, str]] = []
    for op in telling_ops(kernel):
        links += [(producers[value].name, op.name) for value in op.operands if value in producers]
        if "flags" in op.attrs:
            links.append(("flags", op.name))
    return links


def chain_of(failing: Failing) -> frozenset[tuple[str, str]]:
    """The links between the last values that were right and the wrong one."""
    mismatch, flow = failing.outcome.mismatch(failing.fault), Dataflow(failing.outcome.case.kernel)
    links = flow.links_into(mismatch.store) if mismatch and mismatch.store else ()
    return frozenset((signless(source.name), signless(user.name)) for source, user in links)


def explains(lesson: Lesson, recipe: Recipe, chain: frozenset[tuple[str, str]]) -> bool:
    """Whether a wrong value came by the lesson's ops. At other types or signs it would get the same id."""
    if not (lesson.link and lesson.applies(recipe)):
        return False
    names = {name for link in chain for name in link}
    has_ops = all(signless(trait.op) in names for trait in lesson.traits)
    return has_ops and tuple(map(signless, lesson.link)) in chain


def would_repeat(kernel: Kernel, lessons: list[Lesson]) -> list[Lesson]:
    """Those of the lessons that the kernel fits."""
    names = {op.name for op in kernel.walk()}
    lessons = [lesson for lesson in lessons if all(trait.op in names for trait in lesson.traits)]
    if not lessons:
        return []
    wanted = {trait.op for lesson in lessons for trait in lesson.traits}
    traits = {trait for op in telling_ops(kernel) if op.name in wanted for trait in traits_of(feature_of(op))}
    lessons = [lesson for lesson in lessons if lesson.traits <= traits]
    links = {None, *links_of(kernel)} if any(lesson.link for lesson in lessons) else {None}
    return [lesson for lesson in lessons if lesson.link in links]
