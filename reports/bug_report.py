"""A finding as an issue for the upstream tracker."""

from . import wording
from .markdown import bullets, fenced, link, plain, sections, table
from .model import Finding

MOST_SAMPLES = 8
MOST_LOWERED_LINES = 120


def bug_report(finding: Finding) -> str:
    tag = "[mlir] " if finding.blame.culprit == "mlir" else ""
    facts = {
        "Kind": ", ".join([finding.kind, *wording.caveats(finding)]),
        "Blame": wording.blamed(finding),
        "Path": f"{finding.path}, pipeline {wording.pipeline(finding.recipe)}",
        "Device": finding.device,
        "Types": "; ".join(finding.types),
        "Seen with LLVM": ", ".join(finding.versions),
    }
    transform = finding.recipe.transform
    bodies = {
        "Reproducer": finding.kernel and fenced(finding.kernel, "mlir"),
        "The same as the tools read it (`input.mlir`)": finding.module and fenced(finding.module, "mlir"),
        "Transform script": fenced(transform, "mlir") if transform else "",
        "Commands": fenced("\n".join(finding.commands), "sh") if finding.commands else "",
        "Expected and actual": _values(finding),
        "Message": finding.message and fenced(finding.message),
        "Evidence for the blame": bullets(finding.blame.evidence),
        "After lowering": _lowered(finding.lowered),
        "Already reported": link(finding.upstream),
    }
    parts = [
        f"# {tag}{plain(finding.title)}",
        bullets(f"{name}: {value}" for name, value in facts.items() if value),
        *sections(bodies),
        f"Found by gpudiff, a differential fuzzer for MLIR's GPU lowerings, as {plain(finding.id)}.",
    ]
    return "\n\n".join(parts) + "\n"


def _values(finding: Finding) -> str:
    samples = finding.samples[:MOST_SAMPLES]
    others = wording.other_paths(finding)
    rows = [
        [sample.where, ", ".join(sample.operands), sample.allowed, sample.actual]
        + [sample.elsewhere.get(path, "") for path in others]
        for sample in samples
    ]
    values = table(["Element", "Operands", "Allowed", f"Actual ({finding.path})", *others], rows)
    rule = finding.rule and plain(f"Rule: {finding.rule}")
    return "\n\n".join(filter(None, [values, rule]))


def _lowered(text: str) -> str:
    lines = text.splitlines()
    if len(lines) > MOST_LOWERED_LINES:
        lines[MOST_LOWERED_LINES:] = [f"// {len(lines) - MOST_LOWERED_LINES} more lines"]
    return text and fenced("\n".join(lines), "mlir")
