"""A failure as a finding, with the files of its folder."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from ...backends.model import Recipe, Step, Target
from ...backends.toolchain import Toolchain
from ...generators.arrays import to_json, to_plain
from ...generators.printing import indent, print_kernel, print_module
from ...reports import model
from ...reports.model import Finding, Sample, WrongMap
from ..cases import Case, computing_ops
from ..oracle.judge import expected, format_value, semantics_of
from ..outcomes import Outcome
from ..patterns import wrong_patterns
from .failing import Failing
from .identity import identity_of

MOST_SAMPLES = 6
LARGEST_MAP = 128
LARGEST_LISTING = 4096  # elements in values.json
TITLES = {
    "wrong-result": "{ops} gives a wrong result",
    "inaccurate": "{ops} is less accurate than its bound",
    "invalid-output": "{ops} is lowered to invalid code",
    "wrong-pattern": "{ops} does not become its libdevice call",
    "crash": "{stage} crashes on {ops}",
    "hang": "{stage} hangs on {ops}",
}
SYMPTOMS = {"value": "", "nan": "NaN", "zero-sign": "sign of zero"}

SCRIPT = """\
#!/bin/sh
# {title}
# Lowers the kernel with plain LLVM tools, into the current folder.
# Set LLVM_BIN to use other tools than PATH's{libdevice}.
set -ex
PATH="${{LLVM_BIN:+$LLVM_BIN:}}$PATH"
cp "$(dirname "$0")"/stages/{inputs} .
{commands}
"""


@dataclass
class Record:
    finding: Finding
    files: dict[str, str | bytes]


def title_of(failing: Failing) -> str:
    fault, ops = failing.fault, failing.ops
    named = " → ".join(ops) if len(ops) <= 4 else f"a kernel of {len(failing.core)} ops"
    if fault.kind == "wrong-pattern":
        named = fault.op
    stage = {"driver": "the driver", "pre-passes": "mlir-opt"}.get(fault.stage, fault.stage)
    details = [
        SYMPTOMS.get(fault.symptom, fault.symptom) if len(failing.core) < 2 or not fault.is_value else ""
    ]
    if fault.is_value:
        details += [failing.trigger, *(f"{name} types" for name in failing.type_classes), *failing.special]
    details += ["computed as if the index had 64 bits" * failing.wide_index]
    details += ["workgroup memory" * bool(failing.outcome.case.kernel.workgroup)]
    details += [f"after {name}" for name in failing.pass_names]
    detail = "; ".join(filter(None, details))
    return TITLES[fault.kind].format(ops=named, stage=stage) + (f" ({detail})" if detail else "")


def samples_of(failing: Failing, elsewhere: dict[str, Outcome]) -> list[Sample]:
    mismatch = failing.outcome.mismatch(failing.fault)

    def value_on(other: Outcome, index: tuple[int, ...]) -> str:
        if mismatch and other.execution and other.execution.outputs:
            return format_value(other.execution.outputs[mismatch.argument][index])
        return other.faults[0].kind if other.faults else "unsupported"

    return [
        Sample(
            where=f"%arg{mismatch.argument}[{', '.join(map(str, sample.index))}]",
            operands=list(sample.operands),
            allowed=sample.allowed,
            actual=sample.actual,
            elsewhere={name: value_on(other, sample.index) for name, other in elsewhere.items()},
        )
        for mismatch in filter(None, [mismatch])
        for sample in mismatch.samples(MOST_SAMPLES)
    ]


def wrong_map(failing: Failing) -> WrongMap | None:
    mismatch = failing.outcome.mismatch(failing.fault)
    if not mismatch or len(failing.outcome.case.kernel.args[mismatch.argument].memref.shape) != 2:
        return None
    corner = mismatch.wrong[:LARGEST_MAP, :LARGEST_MAP]
    wrong = corner.reshape(*corner.shape[:2], -1).any(axis=2)
    return WrongMap(
        argument=f"%arg{mismatch.argument}",
        rows=["".join(row) for row in np.where(wrong, "x", ".")],
    )


def kernel_text(failing: Failing) -> str:
    kernel, company = failing.outcome.case.kernel, failing.fault.company
    if not company:
        return print_module(kernel)
    kernels = [kernel, *(case.kernel for case in company)]
    body = "\n".join(print_kernel(one, f"kernel{number}") for number, one in enumerate(kernels))
    return f"gpu.module @kernels {{\n{indent(body)}\n}}\n"


def inputs_name(number: int) -> str:
    """The file of a reproducer's nth kernel."""
    return f"inputs{number or ''}.json"


def values_file(failing: Failing, target: Target) -> str | None:
    outcome = failing.outcome
    case, binary = outcome.case, outcome.lowered.binary
    outputs = outcome.execution and outcome.execution.outputs
    if not (binary and outputs and outcome.verdict) or sum(array.size for array in outputs) > LARGEST_LISTING:
        return None
    allowed = expected(case.kernel, case.inputs, semantics_of(target, binary.index_width))
    rule = failing.fault.message if failing.fault.is_value else ""
    listing = {"rule": rule, "allowed": [array.tolist() for array in allowed], "actual": to_plain(outputs)}
    return json.dumps(listing) + "\n"


def lit_test(failing: Failing, steps: list[Step], title: str) -> str | None:
    """A test that passes once the fault is mended, for faults that show without a device."""
    fault = failing.fault
    stages = [step.stage for step in steps]
    last = "mlir-opt" if fault.stage == "interface" else fault.stage
    if last not in stages or fault.stage == "interface":
        return None
    lines = [f"// {title}", "// RUN: rm -rf %t && mkdir %t && cp %s %t/input.mlir && cd %t"]
    steps = steps[: len(stages) - stages[::-1].index(last)]
    lines += [f"// RUN: {step.command.replace('%', '%%')}" for step in steps if step.command]
    for _, call, _ in wrong_patterns(
        failing.outcome.lowered.conversions if fault.kind == "wrong-pattern" else []
    ):
        lines += [f"// RUN: FileCheck %s < {steps[-1].file}", f"// CHECK: llvm.call @{call}("]
        break
    return "\n".join(lines) + f"\n\n{steps[0].text}"


def stage_file(step: Step) -> str:
    """A binary output is kept as its disassembly."""
    return f"stages/{step.file}" + ".txt" * step.file.endswith((".spv", ".bc"))


def stored_recipe(recipe: Recipe) -> model.Recipe:
    return model.Recipe(**asdict(recipe))


def finding_of(
    failing: Failing, toolchain: Toolchain, target: Target, elsewhere: dict[str, Outcome]
) -> Finding:
    """Everything but the blame."""
    outcome, fault = failing.outcome, failing.fault
    steps = outcome.lowered.steps
    return Finding(
        id=identity_of(failing).id,
        kind=fault.kind,
        path=outcome.lane.path,
        stage=fault.stage or "undetermined",
        ops=[fault.op] if fault.kind == "wrong-pattern" else failing.ops,
        title=title_of(failing),
        types=list(dict.fromkeys(feature.types for feature in failing.features[-4:])),
        symptom=fault.symptom,
        message="" if fault.is_value and fault.op else fault.message,
        rule=fault.message if fault.is_value and fault.op else "",
        recipe=stored_recipe(outcome.recipe),
        device=target.device,
        versions=[toolchain.version],
        batch_only=bool(fault.company),
        reduced=failing.reduced,
        computing_ops=len(computing_ops(outcome.case.kernel)),
        kernel=kernel_text(failing),
        module=steps[0].text if steps else "",
        lowered=next((step.text for step in reversed(steps) if step.stage == "extract"), ""),
        commands=[step.command for step in steps if step.command],
        samples=samples_of(failing, elsewhere),
        wrong_map=wrong_map(failing),
    )


def bare_record(finding: Finding, cases: Sequence[Case]) -> Record:
    """Enough to replay."""
    inputs = {inputs_name(number): to_json(case.inputs) for number, case in enumerate(cases)}
    return Record(finding, {"kernel.mlir": finding.kernel, **inputs})


def record_of(
    failing: Failing, toolchain: Toolchain, target: Target, elsewhere: dict[str, Outcome]
) -> Record:
    """The stages' files are there if the case was tested alone."""
    finding, steps = finding_of(failing, toolchain, target, elsewhere), failing.outcome.lowered.steps
    files = {"values.json": values_file(failing, target)}
    if steps:
        files |= {stage_file(step): step.text for step in steps if step.file}
        files["test.mlir"] = lit_test(failing, steps, finding.title)
        files["reproduce.sh"] = SCRIPT.format(
            title=" ".join(finding.title.split()),
            libdevice=", and LIBDEVICE to the path of libdevice.10.bc" * (target.path == "nvvm"),
            inputs=shlex.quote(steps[0].file),
            commands="\n".join(finding.commands),
        )
    record = bare_record(finding, [failing.outcome.case, *failing.fault.company])
    record.files |= {name: text for name, text in files.items() if text}
    return record
