import math
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from gpudiff.reports.bug_report import bug_report
from gpudiff.reports.folder import render
from gpudiff.reports.model import Cell, Change, Comparison, Moment, PathStats, Sample, WrongMap


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need `chromium` on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a run's report. A script error or a request for any other file fails the test."""
    page = browser.new_page(permissions=["clipboard-read"])
    url = (tmp_path / "index.html").as_uri()
    complaints = []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("request", lambda request: request.url.startswith(url) or complaints.append(request.url))

    def open_report(run, fragment=""):
        render(tmp_path, run)
        page.goto(url + fragment)
        return page

    yield open_report
    page.close()
    assert complaints == []


@pytest.fixture
def run(make_run, make_finding):
    sample = Sample(where="%a[1]", operands=["-8", "3"], allowed="-2", actual="2", elsewhere={"nvvm": "-2"})
    remsi = make_finding(
        count=9,
        lowered="%1 = spirv.UMod %a, %b : i32",
        commands=["mlir-opt 'kernel.mlir' > 1.mlir", "spirv-val 2.spv"],
        samples=[sample],
        wrong_map=WrongMap(argument="%a", rows=[".x.", "..."]),
    )
    return make_run(
        make_finding("exp", ops=["math.exp"], known=True, count=100, upstream="https://example.org/1"),
        remsi,
        make_finding("ceil", ops=["math.ceil"], kind="crash", path="nvvm", count=20),
    )


def titles(page):
    return [title.split()[0] for title in page.locator("#list .title:visible").all_inner_texts()]


def test_the_first_screen(show, run):
    run.paths["vulkan"].untested = ["bf16: the device lacks it"]
    page = show(run)
    for text in (
        "2 new findings",
        "1 known finding",
        "lavapipe",
        "99.9%",
        "bf16: the device",
        "ceil is wrong",
    ):
        expect(page.get_by_text(text).first).to_be_in_viewport()


@pytest.mark.parametrize(
    ("fields", "tone"),
    [
        ({}, "pass"),
        ({"complete": False}, "warn"),
        ({"errors": ["no device"]}, "fail"),
        ({"paths": {"vulkan": PathStats(device="lavapipe", unsupported=100)}}, "fail"),
    ],
)
def test_only_a_whole_clean_run_is_green(show, make_run, fields, tone):
    expect(show(make_run(**fields)).locator("#verdict")).to_have_class(tone)


def test_filtering_and_sorting(show, run):
    page = show(run)
    assert titles(page) == ["ceil", "remsi", "exp"]
    for order in (["exp", "ceil", "remsi"], ["remsi", "ceil", "exp"]):
        page.get_by_label("Sort by kernels").click()
        assert titles(page) == order
    page.get_by_label("Filter findings").fill("MATH.")
    assert titles(page) == ["ceil", "exp"]
    page.get_by_label("Filter by path").select_option("vulkan")
    assert titles(page) == ["exp"]
    expect(page.locator("#shown")).to_have_text("1 of 3")


def test_a_link_opens_a_finding_with_its_evidence(show, run):
    finding = show(run, "#finding-remsi").locator("#finding-remsi")
    expect(finding.locator(".values td")).to_have_text(["%a[1]", "-8, 3", "-2", "2", "-2"])
    expect(finding.locator("mark .k")).to_have_text("arith.remsi")
    kernel, lowered = (listing.bounding_box() for listing in finding.locator("div.code").all())
    assert kernel["y"] == lowered["y"] and kernel["x"] < lowered["x"]
    solid = "map => [8, 24, 40].map(x => map.getContext('2d').getImageData(x, 8, 1, 1).data[3] == 255)"
    assert finding.get_by_label("%a: 1 of 6 wrong").evaluate(solid) == [False, True, False]


def test_copy_buttons(show, run):
    page, finding = show(run, "#finding-remsi"), run.findings[1]
    for label, text in {
        "Copy commands": "\n".join(finding.commands),
        "Copy kernel": finding.kernel,
        "Copy bug report": bug_report(finding),
        "Copy replay command": "gpudiff replay findings/remsi",
    }.items():
        page.get_by_role("button", name=label).click()
        assert page.evaluate("navigator.clipboard.readText()") == text


def test_the_keyboard_reaches_a_finding(show, run):
    page = show(run)
    for key in ("/", *"math", "Enter", "j", "k", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#list [open] .title")).to_have_text("exp is wrong")
    expect(page.locator("#finding-exp").get_by_role("link", name="example.org")).to_be_visible()


@pytest.mark.parametrize("system", ["light", "dark"])
def test_the_theme_follows_the_system_and_the_button(show, run, system):
    page = show(run)
    page.emulate_media(color_scheme=system)
    is_dark = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128"
    assert page.evaluate(is_dark) == (system == "dark")
    page.click("#theme")
    assert page.evaluate(is_dark) == (system == "light")


def test_the_heat_map(show, run):
    curve = [(-1e30, 0.5), (0, 0), (2, math.inf), (math.nan, 0)]
    exp = {"op": "math.exp", "type": "f32", "error_ulp": 2.5, "allowed_ulp": 3, "curve": curve}
    run.matrix = [
        Cell(op="arith.extsi", type="i8 to i32", path="nvvm", status="ok"),
        Cell(op="arith.extsi", type="i16 to i32", path="nvvm", status="unsupported"),
        Cell(op="arith.remsi", type="i32", path="vulkan", status="wrong-result", finding="remsi"),
        Cell(**exp, path="nvvm", status="ok", lowering="__nv_expf"),
        Cell(op="math.log", type="f32", path="nvvm", status="ok"),
    ]
    page = show(run)
    expect(page.locator("#heat thead th")).to_have_text(["Op", "i32", "f32"])
    expect(page.locator("#cell h3")).to_have_text("arith.remsi i32")
    page.locator("#heat [aria-selected]").press("ArrowUp")
    expect(page.locator("#cell h3")).to_have_text("arith.extsi i16 to i32")

    page.get_by_label("Filter ops").fill("__nv_exp")
    expect(page.locator("#heat tbody tr:visible .ok3")).to_have_count(1)
    expect(page.locator("#cell")).to_contain_text("__nv_expfLargest error 2.5 ULP, where 3 is allowed")
    expect(page.locator("#cell circle")).to_have_count(3)

    page.get_by_label("Filter ops").fill("")
    page.get_by_label("Only ops with findings").check()
    page.get_by_label("Filter findings").fill("ceil")
    page.locator("#cell").get_by_role("link").click()
    expect(page.locator("#finding-remsi .body")).to_be_in_viewport()


def test_time_plots_and_the_comparison(show, run):
    run.timeline = [Moment(seconds=n, kernels=10 * n, findings=n, covered=5 * n) for n in (1, 2, 3)]
    changes = [
        Change(what="same", subject="exp", path="vulkan"),
        Change(what="gone", subject="ceildivsi", path="nvvm", finding="ceildivsi"),
        Change(what="new", subject="remsi", path="vulkan", regression=True, finding="remsi"),
    ]
    run.comparison = Comparison(before="20", after="21", changes=changes)
    page = show(run)
    expect(page.locator("#timeline path:visible")).to_have_count(3)
    expect(page.locator("#comparison .tag:visible")).to_have_text(["new", "gone"])
    page.locator("#comparison a").click()
    expect(page.locator("#finding-remsi .body")).to_be_visible()


def test_text_stays_text(show, awkward_run):
    awkward_run.findings[0].id = awkward_run.comparison.changes[0].finding = '"><img src=x> é'
    awkward_run.findings[1].upstream = "javascript:alert(1)"
    page = show(awkward_run)
    page.locator("#comparison a").click()
    page.locator("#list summary").last.click()
    expect(page.locator("#list .actions")).to_have_count(2)
    expect(page.locator("img, a:not([href^='#'])")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)
    for place in ("#verdict", "#paths", "#stale", "#comparison", "div.code", ".values", "#cell", "#about"):
        expect(page.locator(place).first).to_contain_text("<!--<script><img src=x onerror=")
