"""Gives a fault of one elementwise op a form that does not depend on how it was first hit.

The op's probe crosses all edge values, so it shows the plainest inputs and the simplest type that fail.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import product

import numpy as np

from ...generators.catalogue import ELEMENTWISE
from ...generators.features import Feature, feature_of
from ...generators.ir import Op
from ...generators.probes import COMMON_LANES, exact_features, rank, simplest
from ...generators.strategies.kernels import probe
from ...generators.types import Type
from ..cases import Case
from ..oracle.judge import Semantics, trace
from ..outcomes import Fault, Outcome
from .failing import TRIGGERS, Failing, input_ranks
from .proposals import simpler_elements
from .reduction import Reduction, Steps

SHOWN_ITEMS = 3


@lru_cache(maxsize=256)
def probe_case(feature: Feature, subgroup_size: int = 0) -> Case:
    drawn = probe(feature, subgroup_size)
    return Case(drawn.kernel, drawn.inputs())


def probed_op(case: Case, feature: Feature) -> Op | None:
    """The probe's own op, as opposed to the casts around it."""
    ops = [op for op in case.kernel.walk() if op.name == feature.op]
    return next((op for op in ops if feature_of(op)[2:] == feature[2:]), ops[-1] if ops else None)


def plainest_items(
    outcome: Outcome, fault: Fault, op: Op, semantics: Semantics
) -> tuple[str, tuple[int, ...]]:
    """The plainest class of inputs on which a probe is wrong, and some work-items that have them."""
    mismatch = outcome.mismatch(fault)
    if mismatch is None or op.name not in ELEMENTWISE:
        return "", (0,)
    values = trace(outcome.case.kernel, outcome.case.inputs, semantics)
    ranks = np.maximum.reduce([input_ranks(value.type, values[value]) for value in op.operands])
    if mismatch.wrong.size != ranks.size:  # the op's result is not what is stored
        return "", (0,)
    wrong = mismatch.wrong.reshape(ranks.shape)
    trigger = TRIGGERS[ranks[wrong].min()]
    if fault.kind == "inaccurate" and outcome.execution and outcome.execution.outputs:
        # Where an error passes its bound depends on the width and the device, so show where it is gross.
        actual = outcome.execution.outputs[mismatch.argument].reshape(ranks.shape).astype(np.float64)
        with np.errstate(all="ignore"):
            error = np.nan_to_num(abs(actual / values[op.result].astype(np.float64) - 1))
        trigger, ranks = "", ranks - 4 * np.minimum(error, 1)
    best = np.where(wrong, ranks, np.inf).reshape(len(ranks), -1).min(axis=1)
    plainest = np.flatnonzero(best == best.min()).tolist()
    distinct = {tuple(values[value][item].tobytes() for value in op.operands): item for item in plainest}
    return trigger, tuple(distinct.values())[:SHOWN_ITEMS]


def relatives(feature: Feature) -> list[Feature]:
    """The feature on its own and on simpler types, simplest first."""
    found = list(filter(None, [simplest(feature.op, 0, feature.mode)]))
    for lanes in dict.fromkeys((0, COMMON_LANES, feature.type.lanes) if feature.type.shape else (0,)):
        for first, *other in product(
            *((*simpler_elements(element), element) for element in feature.elements)
        ):
            relative = feature._replace(type=Type(first, (lanes,) if lanes else ()), other="".join(other))
            if relative in exact_features(relative.elements, lanes):
                found.append(relative)
    return sorted((f for f in dict.fromkeys(found) if rank(f) < rank(feature)), key=rank)


def canonical_form(reduction: Reduction) -> Steps[Reduction | None]:
    """A reduction that holds the fault's canonical reproducer, if the op's probe shows the fault at all."""
    best, recipe = reduction.best, reduction.recipe
    (feature,) = best.features
    if feature not in exact_features(feature.elements, feature.type.lanes):  # a user's, such as a 2-D vector
        return None
    features = [feature, *relatives(feature)]
    outcomes = yield [(recipe, probe_case(relative)) for relative in features]
    # Seen through the op that carries it to memory, an inaccurate value is just a wrong one.
    indirect = best.fault.is_value and best.fault.op != feature.op
    found: list[tuple[Failing, tuple[int, ...]]] = []
    for relative, outcome in zip(features, outcomes):
        faults = (
            f
            for f in outcome.faults
            if f.signature[:3] == best.fault.signature[:3] or (indirect and f.is_value)
        )
        if (fault := next(faults, None)) and (op := probed_op(outcome.case, relative)):
            trigger, items = plainest_items(outcome, fault, op, reduction.semantics)
            found.append((Failing(outcome, fault, [op], trigger), items))
        elif not found:
            return None
    own, *simpler = found
    failing, items = next((one for one in simpler if one[0].trigger == own[0].trigger), own)
    final = Reduction(reduction.bench, failing)
    final.proposer.items = items
    if not (yield from final.attempt([final.proposer.slice_of(failing.core)])):
        return None
    final.best = replace(final.best, trigger=failing.trigger)
    return final


def own_trigger(failing: Failing, semantics: Semantics) -> str:
    """For a lone op whose probe is right: the plainest class of inputs on which its reproducer is wrong."""
    op = probed_op(failing.outcome.case, failing.features[0])
    return plainest_items(failing.outcome, failing.fault, op, semantics)[0] if op else ""
