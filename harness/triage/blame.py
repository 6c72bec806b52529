"""Names the stage at fault, from experiments on the reduced case."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ...backends.drivers import intel_at_hand
from ...backends.lowering import converted
from ...backends.model import Launch, Lowered
from ...backends.pipelines import passes
from ...reports.model import Blame, Culprit
from ..bench import ALONE, Bench
from ..outcomes import Lane, run_again
from ..patterns import computing_parts
from .failing import Failing

# Who owns each tool, and what a failure there proves.
TOOLS: dict[str, tuple[Culprit, str, str]] = {
    "mlir-translate": (
        "mlir",
        "mlir-translate",
        "mlir-opt's output verifies, and mlir-translate fails on it.",
    ),
    "opt": ("llvm", "opt", "MLIR's LLVM IR verifies, and opt fails on it."),
    "llvm-link": ("llvm", "llvm-link", "MLIR's LLVM IR verifies, and llvm-link fails on it."),
    "llc": ("llvm", "llc", "MLIR's LLVM IR verifies, and llc fails on it."),
}
# What runs MLIR's output with no backend or driver in between, and how to say so.
WITNESSES = {
    "vulkan": ("interpreter", "MLIR's SPIR-V, interpreted as the specification says,"),
    "opencl": ("host", "MLIR's LLVM IR, run on the host,"),
    "nvvm": ("host", "MLIR's LLVM IR, run on the host,"),
}


def blame(bench: Bench, failing: Failing, lanes: Sequence[Lane]) -> Blame:
    """`failing` must have been tested alone. `lanes` are the run's, among which a second device may be."""
    fault, path = failing.fault, failing.outcome.lane.path
    if fault.company:
        return Blame(evidence=["It shows only when these kernels are compiled together."])
    if failing.pass_at_fault or fault.stage == "pre-passes":
        evidence = ["It shows only with these passes, and no pass can be left out."]
        if failing.pass_at_fault:
            evidence.append("Their output means something else than their input, or nothing.")
        return Blame(culprit="mlir", component=", ".join(failing.pass_names), evidence=evidence)
    if failing.pass_names and fault.is_value and not failing.reduced:
        return Blame(evidence=["Reduction ended before it could tell the pre-passes from the lowering."])
    if fault.stage in TOOLS:
        culprit, component, evidence = TOOLS[fault.stage]
        return Blame(culprit=culprit, component=component, evidence=[evidence])
    if fault.stage == "spirv-val" and path == "opencl":
        return Blame(
            culprit="llvm", component="llc", evidence=["MLIR's LLVM IR verifies; llc's SPIR-V does not."]
        )
    if fault.stage == "mlir-opt" and fault.kind != "wrong-pattern":
        name = first_pass(
            bench, failing, lambda result: any(f.symptom == fault.symptom for f in result.failures)
        )
        return Blame(
            culprit="mlir", component=name, evidence=[f"The pass list first fails when it ends in {name}."]
        )
    if fault.stage in ("", "driver"):
        return blame_by_running(bench, failing, lanes)
    return converting_pass(bench, failing, "The fault is visible in MLIR's own output.")


def blame_by_running(bench: Bench, failing: Failing, lanes: Sequence[Lane]) -> Blame:
    lane = failing.outcome.lane
    device = bench.target(lane).device
    witness, subject = WITNESSES[lane.path]
    if device == witness:
        return converting_pass(bench, failing, f"{subject} fails, with no GPU backend or driver involved.")
    wrong = fails_on(bench, failing, Lane(lane.path, witness))
    if wrong:
        return converting_pass(bench, failing, f"{subject} fails too.")
    evidence = [f"{subject} {'could not be run' if wrong is None else 'is right'}."]
    if wrong is False and is_approximate_expansion(failing):
        evidence.append("But MLIR builds the op from several instructions, whose allowed errors add up.")
        return Blame(evidence=evidence)
    if wrong is False and lane.path == "vulkan":  # no backend stands between MLIR and the driver
        return Blame(culprit="driver", component=device, evidence=evidence)
    for where, also in second_opinions(bench, failing, lanes):
        # Several instructions leave the sign of a zero open, so there a second run may be right by luck.
        if also is False and failing.fault.symptom != "zero-sign":
            evidence.append(f"The same binary is right {where}.")
            return Blame(culprit="driver", component=device, evidence=evidence)
        evidence += [f"The same binary fails {where} too."] if also else []
        if also and wrong is False and lane.path == "opencl":  # on CUDA, both runs are one driver's
            return Blame(culprit="llvm", component="llc", evidence=evidence)
    if wrong is False:
        advice = " `gpudiff doctor --device intel` fetches one." if lane.path == "opencl" else ""
        evidence.append(f"It takes a second driver to tell the LLVM backend from the driver.{advice}")
    return Blame(evidence=evidence)


def second_opinions(
    bench: Bench, failing: Failing, lanes: Sequence[Lane]
) -> Iterator[tuple[str, bool | None]]:
    """Where else the binary was run, and whether it fails there."""
    lane = failing.outcome.lane
    others = [other for other in lanes if other.path == lane.path]
    if lane.path == "opencl" and intel_at_hand():
        bench.close(but=[lane, Lane("opencl", "intel")])  # it takes as much memory as the others together
        others += [Lane("opencl", "intel"), Lane("opencl")]
    for other in others:
        if (name := bench.target(other).device) not in (bench.target(lane).device, WITNESSES[lane.path][0]):
            yield f"on {name}", fails_on(bench, failing, other)
    if lane.path == "nvvm":
        yield "with the driver's optimiser off", fails_on(bench, failing, lane, other_way=True)


def is_approximate_expansion(failing: Failing) -> bool:
    own = (one for one in failing.outcome.lowered.conversions if one.op == failing.fault.op)
    parts = {part for one in own for part in computing_parts(one) if not part.startswith("OpenCL.std")}
    return failing.fault.kind == "inaccurate" and len(parts) > 1


def fails_on(bench: Bench, failing: Failing, lane: Lane, other_way: bool = False) -> bool | None:
    """Runs the same binary on another device, by the same rules. None if that device cannot run it."""
    original = failing.outcome
    assert original.lowered.binary is not None
    binary, rules = replace(original.lowered.binary, other_way=other_way), bench.target(original.lane)
    launch = Launch(binary, original.case.program(ALONE), original.case.inputs)
    (execution,) = bench.device(lane).run([launch])
    outcome = run_again(original, execution, rules)
    bench.doubt_host(lane, [(outcome, launch)], rules)
    if outcome.verdict is None and not outcome.fault_like(failing.fault):
        return None
    return bool(outcome.faults)


def added_pass(bench: Bench, failing: Failing) -> str | None:
    """The one pass by which a variant differs from the default, which reduction has found to be right."""
    recipe, program = failing.outcome.recipe, failing.outcome.case.program(ALONE)
    own, usual = (
        passes(bench.toolchain, one, program) for one in (recipe, replace(recipe, variant="default"))
    )
    added = [name for name in own if name not in usual]
    return added[0] if failing.reduced and len(added) == len(own) - len(usual) == 1 else None


def converting_pass(bench: Bench, failing: Failing, proof: str) -> Blame:
    if added := added_pass(bench, failing):
        evidence = [proof, f"It does not show without {added}."]
        return Blame(culprit="mlir", component=bare_name(added), evidence=evidence)
    op = failing.fault.op if failing.fault.op in failing.ops else failing.ops[-1]
    if any(
        step.stage == "pre-passes" and f"{op} " not in step.text for step in failing.outcome.lowered.steps
    ):
        return Blame(
            culprit="mlir",
            evidence=[proof, f"{op} is rewritten before its conversion, and either may be wrong."],
        )

    def is_gone(result: Lowered) -> bool:
        texts = [step.text for step in result.steps if step.stage == "mlir-opt"]
        # The SPIR-V conversion works on a copy, and leaves the original in place.
        return not texts or f"{op} " not in texts[-1] or "spirv.func" in texts[-1]

    name = first_pass(bench, failing, is_gone)
    return Blame(culprit="mlir", component=name, evidence=[proof, f"{name} is the pass that converts {op}."])


def first_pass(bench: Bench, failing: Failing, holds: Callable[[Lowered], bool]) -> str:
    """Bisects the pass list for the shortest start of it on whose result `holds` is true."""
    outcome = failing.outcome
    recipe, program = outcome.recipe, outcome.case.program(ALONE)
    if recipe.transform or recipe.variant.startswith("transform"):
        return "transform-interpreter"
    names = passes(bench.toolchain, recipe, program)

    def holds_after(last: int) -> bool:
        start = replace(recipe, pipeline=",".join(names[: last + 1]))
        return holds(converted(bench.toolchain, start, bench.target(outcome.lane), program))

    return bare_name(names[bisect_left(range(len(names) - 1), True, key=holds_after)])


def bare_name(entry: str) -> str:
    return entry.partition("{")[0].rpartition("(")[2].rstrip(")")
