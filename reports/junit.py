"""JUnit XML: a new finding is a failure, a known one is skipped, and what could not be tested is an error."""

from typing import Literal, NamedTuple
from xml.etree import ElementTree

from . import wording
from .bug_report import bug_report
from .model import Run
from .verdict import problems


class Case(NamedTuple):
    group: str
    name: str
    outcome: Literal["passed", "failure", "error", "skipped"]
    message: str
    details: str = ""


def _cases(run: Run) -> list[Case]:
    cases = [Case("run", f"error {n}", "error", problem) for n, problem in enumerate(problems(run), 1)]
    if not run.complete:
        cases.append(Case("run", "finished", "error", "The run did not finish."))
    for path, stats in run.paths.items():
        message = f"{wording.counted(stats.executed, 'kernel')} executed on {stats.device}"
        outcome = "passed" if stats.executed else "skipped"
        cases.append(Case(path, "kernels ran", outcome, message, "\n".join(stats.untested)))
    for finding in wording.new_first(run):
        if finding.known:
            details = "\n".join(filter(None, [finding.note, finding.upstream]))
            cases.append(Case(finding.path, finding.id, "skipped", f"known: {finding.title}", details))
        else:
            cases.append(Case(finding.path, finding.id, "failure", finding.title, bug_report(finding)))
    if run.comparison:
        cases.append(Case("diff", "runs compared", "passed", wording.change_tally(run)))
    for change in run.regressions:
        name = f"{change.what}: {change.subject} on {change.path}"
        cases.append(Case("diff", name, "failure", f"{change.before} → {change.after}"))
    return cases


def junit_xml(run: Run) -> str:
    cases = _cases(run)
    outcomes = [case.outcome for case in cases]
    totals = {
        "name": "gpudiff",
        "tests": str(len(cases)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
        "time": f"{run.seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(outcomes.count("skipped")))
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=f"gpudiff.{case.group}", name=case.name)
        if case.outcome == "passed":
            ElementTree.SubElement(element, "system-out").text = f"{case.message}\n{case.details}".strip()
        else:
            ElementTree.SubElement(element, case.outcome, message=case.message).text = case.details
    ElementTree.indent(root)
    # ElementTree escapes markup, but lets through the control characters that XML forbids.
    return wording.visible(
        f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
    )
