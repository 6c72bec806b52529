"""What makes two failures the same fault. Nothing here depends on a seed, a machine or a version."""

import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ...backends.mlir_text import split_passes
from ...generators.catalogue import ELEMENTWISE
from ...generators.features import Feature, feature_of
from ...generators.inputs import number_width
from ...generators.ir import Op
from ...generators.types import Array, Type, dtype_of
from ..outcomes import VALUE_SYMPTOMS, Fault, Outcome

# From the plainest to the most exotic. Any other element type is of odd width.
TYPE_CLASSES = {"i32": "", "f32": "", "i64": "64-bit", "f64": "64-bit", "index": "index"}
TYPE_CLASSES |= {"i8": "narrow", "i16": "narrow", "f16": "16-bit float", "bf16": "16-bit float", "i1": "i1"}
EMULATED = "odd-width"
CLASS_ORDER = (*dict.fromkeys(TYPE_CLASSES.values()), EMULATED)
# Inputs from the plainest to the most special. A fault is named after the plainest on which it shows.
TRIGGERS = ("", "negative operands", "the minimum integer", "zero, subnormal or non-finite operands")
MUTE_SYMPTOMS = (
    "killed by a signal",
    "does not finish",
    "uses memory without bound",
    "fails with no diagnostic",
)


class Identity(NamedTuple):
    path: str  # "" if a pass before the paths is at fault
    kind: str
    symptom: str
    ops: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # classes of types and inputs, and passes, without which it does not show

    @property
    def id(self) -> str:
        label = self.ops[-1].split(".", 1)[-1] if self.ops else self.kind
        digest = hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:6]
        return re.sub(r"[^a-z0-9]+", "-", f"{self.path or 'pass'}-{label}-{digest}".lower())


@dataclass
class Failing:
    """A case with the fault that is being followed, and what is known to matter in it."""

    outcome: Outcome
    fault: Fault
    core: list[Op]  # the ops that it takes; the rest of the kernel only moves data
    trigger: str = ""
    special: tuple[str, ...] = ()  # "constants" or "flags", if it takes them
    pass_at_fault: bool = False  # the pre-passes change the kernel's meaning, or fail by themselves
    wide_index: bool = False  # the result is that of a 64-bit index, on a pipeline with a narrower one
    reduced: bool = False

    @property
    def is_lone_op(self) -> bool:
        """Such a fault's types and inputs are settled by canonical.py."""
        return len(self.core) == 1 and self.core[0].name in ELEMENTWISE and not self.special

    @property
    def features(self) -> list[Feature]:
        return [feature_of(op) for op in self.core]

    @property
    def ops(self) -> list[str]:
        names = [op.name for op in self.core] or ["memref.load", "memref.store"]
        return list(dict.fromkeys(names))

    @property
    def type_classes(self) -> tuple[str, ...]:
        """Only elementwise ops are tried at other types, so only their types are known to matter."""
        features = [feature for feature in self.features if feature.op in ELEMENTWISE]
        classes = [
            TYPE_CLASSES.get(element, EMULATED) for feature in features for element in feature.elements
        ]
        exotic = max(classes, key=CLASS_ORDER.index, default="")
        if exotic == "narrow" and self.outcome.recipe.variant == "emulate-narrow":
            exotic = EMULATED
        return tuple(filter(None, (exotic, "vector" * any(feature.type.shape for feature in features))))

    @property
    def pass_names(self) -> tuple[str, ...]:
        return tuple(
            sorted({name.partition("{")[0] for name in split_passes(self.outcome.recipe.pre_passes)})
        )

    @property
    def identity(self) -> Identity:
        fault = self.fault
        path = "" if self.pass_at_fault or fault.stage == "pre-passes" else self.outcome.lane.path
        if fault.company:
            return Identity(path, fault.kind, f"{fault.stage}: {fault.symptom}", needs=("a batch",))
        # A broken rule or a tool's last words name the fault, whichever ops lead to it.
        if not fault.is_value and fault.kind != "wrong-pattern" and fault.symptom not in MUTE_SYMPTOMS:
            return Identity(path, fault.kind, fault.symptom)
        if fault.kind == "wrong-pattern":
            variant = (
                self.outcome.recipe.variant
            )  # one that alone ranks patterns wrongly does so for many ops
            ops, needs = ((fault.op,), ()) if variant == "default" else ((), (variant,))
            return Identity(path, fault.kind, fault.symptom, ops, needs)
        # An op and its mirror image share their lowering code, and so its faults.
        ops = tuple(sorted({op.replace(".min", ".max") for op in self.ops}))
        if not fault.is_value:
            ops = (EMULATED,) if EMULATED in self.type_classes else ops
            return Identity(path, fault.kind, f"{fault.stage}: {fault.symptom}", ops)
        if self.wide_index:
            return Identity("", "wrong value", "", (), ("a 32-bit index",))
        if len(self.core) > 1 and "flags" in self.special and not self.pass_at_fault:
            # The flags of one op have leaked to its neighbours, whichever those are.
            return Identity(path, "wrong value", "", (), ("flags",))
        if self.pass_at_fault and any("range" in name for name in self.pass_names):
            # Such a pass treats all ops alike but shifts, whose count must fit too.
            shifts = any(".sh" in op.name for op in self.core[-1:])
            return Identity(path, "wrong value", "shift" * shifts, (), self.pass_names)
        if self.is_lone_op and "rounding" in self.core[0].attrs:  # each mode shows on other inputs and types
            return Identity(path, fault.kind, "", ops, ("a rounding mode",))
        needs = (*self.type_classes, *(self.pass_names if self.pass_at_fault else ()))
        if not self.is_lone_op and EMULATED in needs and not self.pass_at_fault:
            # One op leaves stray bits above the width and the next reads them: any pair of many will do.
            return Identity(path, "wrong value", "", (), (EMULATED,))
        # No probe settles the inputs of these, so how the error shows is an accident.
        if len(self.core) > 1 or self.special:
            if len(self.core) == 1:
                needs += self.special
            elif self.pass_at_fault:  # a rewrite of several ops seldom looks at their types
                needs = self.pass_names
            return Identity(path, "wrong value", "", ops, needs)
        # The inputs that it takes say more about a fault than whether NaN, a zero or a number comes out.
        symptom = "" if fault.symptom in VALUE_SYMPTOMS else fault.symptom
        return Identity(path, fault.kind, symptom, ops, (*needs, self.trigger))


def input_ranks(type_: Type, values: Array) -> Array:
    """For each value, its place in TRIGGERS."""
    if type_.is_float:
        size = np.abs(values.astype(np.float64))
        tiny = float(ml_dtypes.finfo(dtype_of(type_.element)).tiny)
        return np.where((size >= tiny) & (size < np.inf), 0, 3)
    if type_.width == 1:
        return np.zeros(values.shape, int)
    return (values < 0).astype(int) + (values == -(2 ** (number_width(type_.element) - 1)))
