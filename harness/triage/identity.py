"""What makes two failures the same fault. Nothing here depends on a seed, a machine or a version."""

import hashlib
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...generators.catalogue import ELEMENTWISE
from ...generators.types import Type
from ..outcomes import VALUE_SYMPTOMS
from .failing import EMULATED, Failing

MUTE_SYMPTOMS = (
    "killed by a signal",
    "does not finish",
    "uses memory without bound",
    "fails with no diagnostic",
)
WRONG_VALUE = "wrong value"  # either kind, where it is an accident which one shows
SIGN = re.compile(r"[su](?=i|$)")
TRIGONOMETRIC = {"math.sin", "math.cos", "math.tan", "math.sincos"}


class Identity(NamedTuple):
    path: str  # "" if a pass before the paths is at fault
    kind: str
    symptom: str = ""
    ops: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # classes of types and inputs, and passes, without which it does not show

    @property
    def id(self) -> str:
        label = self.ops[-1].split(".", 1)[-1] if self.ops else next(iter(self.needs), self.kind)
        digest = hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:6]
        return re.sub(r"[^a-z0-9]+", "-", f"{self.path or 'pass'}-{label}-{digest}".lower())


def mirrored(names: Iterable[str]) -> tuple[str, ...]:
    """An op and its mirror image share their lowering code, and so its faults."""
    return tuple(sorted({name.replace(".min", ".max") for name in names}))


def signless(name: str) -> str:
    """One name for an op's signed and unsigned forms."""
    has_both = all(SIGN.sub(letter, name) in ELEMENTWISE for letter in "su")
    return SIGN.sub("", name) if has_both else name.removesuffix("ui")


def rewritten_ops(failing: Failing) -> tuple[str, ...]:
    """A rewrite is written once for both signs, and does not care how its constants come about."""
    names = set(failing.ops) - failing.folded_ops or failing.ops
    return mirrored(map(signless, names) if len(names) > 1 or not failing.path else names)


def is_mute(failing: Failing) -> bool:
    return not failing.fault.is_value and failing.fault.symptom in MUTE_SYMPTOMS


def own_identity(failing: Failing) -> Identity:
    """By what this one failure shows."""
    fault, path = failing.fault, failing.path
    if fault.company:
        return Identity(path, fault.kind, f"{fault.stage}: {fault.symptom}", needs=("a batch",))
    if fault.kind == "wrong-pattern":
        variant = failing.outcome.recipe.variant
        # A variant that alone ranks patterns wrongly does so for many ops.
        ops, needs = ((fault.op,), ()) if variant == "default" else ((), (variant,))
        return Identity(path, fault.kind, fault.symptom, ops, needs)
    if is_mute(failing):
        return Identity(path, fault.kind, f"{fault.stage}: {fault.symptom}", rewritten_ops(failing))
    if not fault.is_value:  # a broken rule or a tool's last words name the fault, whichever ops lead to it
        return Identity(path, fault.kind, fault.symptom)
    if failing.pass_at_fault:
        return Identity(path, WRONG_VALUE, "", rewritten_ops(failing), failing.pass_names)
    if len(failing.core) > 1 or failing.special:  # no probe settles the types and inputs of these
        folded = failing.folded_ops
        chain = sum(op.name not in folded for op in failing.core) > 1
        needs = "a chain" if chain else "flags" if "flags" in failing.special else "constants"
        return Identity(path, WRONG_VALUE, "", rewritten_ops(failing), (needs,))
    if failing.is_lone_op and "rounding" in failing.core[0].attrs:
        # Each mode shows on other inputs and types.
        return Identity(path, fault.kind, "", mirrored(failing.ops), ("a rounding mode",))
    # The inputs that it takes say more about a fault than whether NaN, a zero or a number comes out.
    # A store that misses its place shows as an unwritten element, a stray store or both.
    symptom = "" if fault.symptom in VALUE_SYMPTOMS else "misplaced"
    return Identity(
        path, fault.kind, symptom, mirrored(failing.ops), (*failing.type_classes, failing.trigger)
    )


def wide_index(failing: Failing) -> Identity | None:
    return Identity("", WRONG_VALUE, needs=("32-bit index",)) if failing.wide_index else None


def integer_ranges(failing: Failing) -> Identity | None:
    """Such a pass treats all ops alike but shifts, whose count must fit too."""
    names = [name for name in failing.pass_names if "range" in name]
    if not (names and failing.pass_at_fault and failing.fault.is_value):
        return None
    shifts = any(".sh" in op.name for op in failing.core[-1:])
    return Identity("", WRONG_VALUE, "shift" * shifts, needs=(names[0],))


def endless_loop(failing: Failing) -> Identity | None:
    """What the loop computes makes no difference."""
    endless = failing.pass_at_fault and failing.fault.kind == "hang"
    return Identity("", "hang", needs=failing.pass_names) if endless else None


def leaked_flags(failing: Failing) -> Identity | None:
    """A flag frees an op's neighbours too, or special values that it does not name, whichever the op is."""
    fault = failing.fault
    leaks = fault.is_value and "flags" in failing.special and (failing.core[1:] or fault.symptom != "value")
    return Identity(failing.path, WRONG_VALUE, needs=("flags",)) if leaks and failing.path else None


def emulated_width(failing: Failing) -> Identity | None:
    """A type that lives in a wider one has bits above its own. Any op may leave them wrong, or read them."""
    fault, path = failing.fault, failing.path
    if not path or EMULATED not in failing.type_classes or not (fault.is_value or is_mute(failing)):
        return None
    if not fault.is_value:
        return Identity(path, fault.kind, f"{fault.stage}: {fault.symptom}", needs=(EMULATED,))
    last = failing.features[-1]
    if failing.is_lone_op and (not failing.trigger or Type(last.elements[-1]).is_float):
        # Wrong on small positive numbers too, or in a conversion: that is the op's own lowering.
        return Identity(path, WRONG_VALUE, "", (signless(last.op),), (EMULATED,))
    return Identity(path, WRONG_VALUE, needs=(EMULATED,))


def workgroup_memory(failing: Failing) -> Identity | None:
    """The attribution is all that is left to fail, whichever op uses it, and in whichever way."""
    bare = failing.outcome.case.kernel.workgroup and not any(op in ELEMENTWISE for op in failing.ops)
    if not (bare and failing.fault.stage == "mlir-opt"):
        return None
    return Identity(failing.path, "failure", "mlir-opt", needs=("workgroup memory",))


def backend_vectors(failing: Failing) -> Identity | None:
    """`opt` makes the same vector code of many ops, so the pass that dies says more than they do."""
    passes = re.findall(r"Running pass '([^']*)'", failing.fault.message)
    if not (passes and is_mute(failing) and failing.reduced and "vector" in failing.type_classes):
        return None
    return Identity(
        failing.path, failing.fault.kind, f"{failing.fault.stage}: {passes[-1]}", needs=("vector",)
    )


def argument_reduction(failing: Failing) -> Identity | None:
    """These functions share their first step, and a library has a copy of it for vectors."""
    shared = failing.is_lone_op and failing.ops[0] in TRIGONOMETRIC and "vector" in failing.type_classes
    if not (shared and failing.path and failing.fault.kind == "inaccurate"):
        return None
    return Identity(failing.path, "inaccurate", needs=("vector trigonometry",))


def promoted_floats(failing: Failing) -> Identity | None:
    """The patterns that are right for f32 share the code that widens a narrower float to it."""
    fault, default = failing.fault, failing.outcome.recipe.variant == "default"
    if not (fault.kind == "wrong-pattern" and default and "16-bit float" in failing.type_classes):
        return None
    return Identity(failing.path, fault.kind, fault.symptom, needs=(failing.features[-1].type.element,))


# Faults that show through many ops. The first that fits counts.
SHARED_CAUSES: tuple[Callable[[Failing], Identity | None], ...] = (
    wide_index,
    integer_ranges,
    endless_loop,
    leaked_flags,
    emulated_width,
    workgroup_memory,
    backend_vectors,
    argument_reduction,
    promoted_floats,
)


def identity_of(failing: Failing) -> Identity:
    causes = () if failing.fault.company else (cause(failing) for cause in SHARED_CAUSES)
    return next(filter(None, causes), None) or own_identity(failing)
