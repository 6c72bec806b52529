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

TYPE_CLASSES = {"i32": "", "f32": "", "i1": "i1", "index": "index", "i64": "64-bit", "f64": "64-bit"}
TYPE_CLASSES |= {"f16": "16-bit float", "bf16": "16-bit float"}
ODD = "narrow or odd-width"
# Inputs from the plainest to the most special. A fault is named after the plainest on which it shows.
TRIGGERS = ("", "negative operands", "the minimum integer", "zero, subnormal or non-finite operands")


class Identity(NamedTuple):
    path: str  # "" if a pass before the paths is at fault
    kind: str
    symptom: str
    ops: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # classes of types and inputs, and passes, without which it does not show

    @property
    def id(self) -> str:
        label = self.ops[-1].partition(".")[2] if self.ops else self.kind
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
    reduced: bool = False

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
        classes = {TYPE_CLASSES.get(element, ODD) for feature in features for element in feature.elements}
        classes |= {"vector" for feature in features if feature.type.shape}
        return tuple(sorted(classes - {""}))

    @property
    def pass_names(self) -> tuple[str, ...]:
        return tuple(
            sorted({name.partition("{")[0] for name in split_passes(self.outcome.recipe.pre_passes)})
        )

    @property
    def identity(self) -> Identity:
        fault = self.fault
        path = "" if self.pass_at_fault or fault.stage == "pre-passes" else self.outcome.lane.path
        if fault.kind == "invalid-output":  # the broken rule names the fault, whichever ops lead to it
            return Identity(path, fault.kind, fault.symptom)
        if fault.kind == "wrong-pattern":
            return Identity(path, fault.kind, fault.symptom, (fault.op,))
        # An op and its mirror image share their lowering code, and so its faults.
        ops = tuple(sorted({op.replace(".min", ".max") for op in self.ops}))
        if not fault.is_value:
            return Identity(path, fault.kind, f"{fault.stage}: {fault.symptom}", ops)
        needs = (*self.type_classes, *(self.pass_names if self.pass_at_fault else ()))
        if len(self.core) > 1:  # how a chain's error shows at its end is an accident of the inputs
            return Identity(path, "wrong value", "", ops, needs)
        # The inputs that it takes say more about a fault than whether NaN, a zero or a number comes out.
        symptom = "" if fault.symptom in VALUE_SYMPTOMS else fault.symptom
        return Identity(path, fault.kind, symptom, ops, (*needs, *self.special, self.trigger))


def input_ranks(type_: Type, values: Array) -> Array:
    """For each value, its place in TRIGGERS."""
    if type_.is_float:
        size = np.abs(values.astype(np.float64))
        tiny = float(ml_dtypes.finfo(dtype_of(type_.element)).tiny)
        return np.where((size >= tiny) & (size < np.inf), 0, 3)
    if type_.width == 1:
        return np.zeros(values.shape, int)
    return (values < 0).astype(int) + (values == -(2 ** (number_width(type_.element) - 1)))
