"""A case with the fault that triage follows, and what is known to matter in it."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from ...backends.mlir_text import split_passes
from ...generators.catalogue import ELEMENTWISE
from ...generators.catalogue.structure import CONSTANTS
from ...generators.features import Feature, feature_of
from ...generators.inputs import number_width
from ...generators.ir import Op, Value
from ...generators.types import Array, Type, dtype_of
from ..cases import computing_ops
from ..outcomes import Fault, Outcome

# From the plainest to the most exotic. Any other element type is of odd width.
TYPE_CLASSES = {"i32": "", "f32": "", "i64": "64-bit", "f64": "64-bit", "index": "index"}
TYPE_CLASSES |= {"i8": "narrow", "i16": "narrow", "f16": "16-bit float", "bf16": "16-bit float", "i1": "i1"}
EMULATED = "odd-width"
CLASS_ORDER = (*dict.fromkeys(TYPE_CLASSES.values()), EMULATED)
# Inputs from the plainest to the most special. A fault is named after the plainest on which it shows.
TRIGGERS = ("", "negative operands", "the minimum integer", "zero, subnormal or non-finite operands")
# On one value taken twice, these give a constant.
SELF_CANCELLING = ("arith.subi", "arith.xori", "arith.cmpi", "index.sub", "index.xor", "index.cmp")
ABSORBING = ("arith.muli", "arith.mulsi", "arith.mului", "arith.andi")  # and these on a zero


@dataclass
class Failing:
    outcome: Outcome
    fault: Fault
    core: list[Op]  # the ops that it takes; the rest of the kernel only moves data
    trigger: str = ""
    special: tuple[str, ...] = ()  # "constants" or "flags", if it takes them
    pass_at_fault: bool = False  # the pre-passes change the kernel's meaning, or fail by themselves
    wide_index: bool = False  # the result is that of a 64-bit index, on a pipeline with a narrower one
    reduced: bool = False
    as_met: "Failing | None" = None  # with the op that brought a helper pass, before that became a pre-pass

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
    def folded_ops(self) -> set[str]:
        """The names of those that only ever compute a constant here."""
        kernel = self.outcome.case.kernel
        constants: set[Value] = set()
        zeros: set[Value] = set()
        for op in kernel.body.walk():
            cancels = op.name in SELF_CANCELLING and op.operands[0] is op.operands[1]
            cancels |= op.name.startswith(ABSORBING) and not zeros.isdisjoint(op.operands)
            zeros.update(op.results if op.attrs.get("value") == (0,) else ())
            pure = op.name in ELEMENTWISE or op.name in (*CONSTANTS, "index.sizeof")
            if cancels or (pure and constants.issuperset(op.operands)):
                constants.update(op.results)
        varying = (op for op in computing_ops(kernel) if constants.isdisjoint(op.results))
        return set(self.ops) - {op.name for op in varying} - {"memref.load", "memref.store"}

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
    def path(self) -> str:
        """Empty if a pass before the paths is at fault."""
        return "" if self.pass_at_fault or self.fault.stage == "pre-passes" else self.outcome.lane.path


def input_ranks(type_: Type, values: Array) -> Array:
    """For each value, its place in TRIGGERS."""
    if type_.is_float:
        size = np.abs(values.astype(np.float64))
        tiny = float(ml_dtypes.finfo(dtype_of(type_.element)).tiny)
        return np.where((size >= tiny) & (size < np.inf), 0, 3)
    if type_.width == 1:
        return np.zeros(values.shape, int)
    return (values < 0).astype(int) + (values == -(2 ** (number_width(type_.element) - 1)))
