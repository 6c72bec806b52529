import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from gpudiff.reports.bug_report import bug_report
from gpudiff.reports.junit import junit_xml
from gpudiff.reports.markdown import job_summary
from gpudiff.reports.model import Blame, Cell, Sample
from gpudiff.reports.terminal import Progress, print_summary
from gpudiff.reports.wording import visible

MARKDOWN = MarkdownIt("commonmark").enable("table")


def test_junit_outcomes(make_run, make_finding):
    run = make_run(make_finding("fresh"), make_finding("old", known=True), complete=False)
    (suite,) = ElementTree.fromstring(junit_xml(run))
    assert {case.get("name"): case[0].tag for case in suite} == {
        "finished": "error",
        "kernels ran": "system-out",
        "fresh": "failure",
        "old": "skipped",
    }
    assert [suite.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]


def test_junit_is_valid_whatever_the_messages_hold(awkward_run, awkward):
    root = ElementTree.fromstring(junit_xml(awkward_run).encode())
    assert root.find(".//failure").get("message") == visible(awkward)


def test_a_bug_report_has_what_a_maintainer_needs(make_finding):
    finding = make_finding(
        blame=Blame(culprit="mlir", component="convert-gpu-to-spirv"),
        module="module {}\n",
        commands=["mlir-opt input.mlir --convert-gpu-to-spirv"],
        versions=["20.1.8", "21.1.8"],
        samples=[
            Sample(where="%a", operands=["-8", "3"], allowed="-2", actual="2", elsewhere={"nvvm": "-2"})
        ],
    )
    report = bug_report(finding)
    fences = [token.content for token in MARKDOWN.parse(report) if token.type == "fence"]
    assert fences == [finding.kernel, finding.module, finding.commands[0] + "\n"]
    page = MARKDOWN.render(report)
    assert re.findall("<td>(.*)</td>", page) == ["%a", "-8, 3", "-2", "2", "-2"]
    assert all(fact in page for fact in ("convert-gpu-to-spirv (MLIR)", "20.1.8, 21.1.8", "fuzzer"))


def test_text_cannot_add_markdown(awkward_run, awkward):
    report = bug_report(awkward_run.findings[0])
    assert {token.content for token in MARKDOWN.parse(report) if token.type == "fence"} == {
        visible(awkward) + "\n"
    }
    ours = {"h1", "h2", "h3", "p", "ul", "li", "pre", "code", "table", "thead", "tbody", "tr", "th", "td"}
    for text in (report, job_summary(awkward_run)):
        page = MARKDOWN.render(text)
        assert set(re.findall(r"<([!\w]+)", page)) <= ours
        assert "[a](javascript:0) | " in page


def test_the_job_summary_is_green_only_for_a_whole_clean_run(make_run, make_finding):
    known = make_finding(known=True, upstream="https://example.org/1")
    assert "✅" in job_summary(make_run(known))
    assert '<a href="https://example.org/1">' in MARKDOWN.render(job_summary(make_run(known)))
    for run in (make_run(complete=False), make_run(errors=["no device"]), make_run(make_finding())):
        assert "✅" not in job_summary(run)


def test_the_summary_lists_new_findings_first(capsys, make_run, make_finding):
    cell = Cell(op="math.exp", type="f32", path="vulkan", status="inaccurate")
    run = make_run(
        make_finding("a", known=True), make_finding("b"), command="sweep", matrix=[cell], stale=["c"]
    )
    print_summary(run, Path("out"))
    out = capsys.readouterr().out
    assert out.index("b is wrong") < out.index("a is wrong") < out.index("no longer fail")
    assert re.search(r"vulkan +lavapipe +90 .* 99\.9%", out)
    assert re.search(r"vulkan +0 +0 +1\n", out)
    assert out.endswith("Report: out/index.html\n")


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_text_cannot_steer_the_terminal(capsys, monkeypatch, awkward_run, awkward, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with Progress() as progress:
        progress.update(awkward_run, awkward)
        progress.announce(awkward_run.findings[0])
    print_summary(awkward_run, Path(awkward))
    for printed in capsys.readouterr():
        assert r"[bold]x[/] [a](javascript:0) | \x1b[2J" in printed
        assert not re.search("\x1b\\[2J|[\x00\x9b\u202e]", printed)


def test_progress_in_a_log_is_a_plain_line_now_and_then(capsys, monkeypatch, make_run):
    clock = [0]
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr("gpudiff.reports.terminal.time.monotonic", lambda: clock[0])
    with Progress() as progress:
        for clock[0] in range(15):
            progress.update(make_run(), "fuzzing")
    line = "fuzzing: 100 kernels, 0 new and 0 known findings; executed: vulkan 90\n"
    assert capsys.readouterr() == ("", f"[0 s] {line}[10 s] {line}")
