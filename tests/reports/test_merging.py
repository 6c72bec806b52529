import shutil

import pytest

from gpudiff.reports.folder import BadFolder, exit_status, load_finding, load_run, save_run
from gpudiff.reports.merging import merge
from gpudiff.reports.model import Cell, Moment, Toolchain


@pytest.fixture
def merged(tmp_path):
    def merge_into(name, *folders):
        (tmp_path / name).mkdir()
        run = merge(folders, tmp_path / name)
        save_run(tmp_path / name, run)
        return run

    return merge_into


def test_findings_unite_under_the_best_reproducer(tmp_path, saved, merged, make_run, make_finding):
    large = make_finding(count=5, types=["i32"], computing_ops=9, reduced=True, kernel="large")
    small = make_finding(count=2, types=["i64"], computing_ops=1, reduced=True, kernel="small")
    older = Toolchain(version="20.1.8", prefix="old")
    a = saved("a", make_run(large, seed=1, stale=["other", "fixed"]))
    b = saved("b", make_run(small, make_finding("other"), seed=2, toolchain=older))
    run = merged("out", a, b)

    remsi, _ = run.findings
    assert (remsi.count, remsi.types, remsi.versions) == (7, ["i32", "i64"], ["20.1.8", "21.1.8"])
    assert (tmp_path / "out" / remsi.reproducer).read_text() == "small"
    assert (tmp_path / "out/findings/remsi/inputs.json").read_text() == '["b"]\n'
    assert load_finding(tmp_path / "out/findings/remsi") == remsi
    assert (run.kernels, run.paths["vulkan"].executed, run.paths["vulkan"].device) == (200, 180, "lavapipe")
    assert (run.seed, run.stale, run.complete) == (None, ["fixed"], True)
    assert "different toolchains" in run.notes[0]


def test_no_run_is_counted_twice(tmp_path, saved, merged, make_run, make_finding):
    a, b, c = (saved(name, make_run(make_finding(), seed=ord(name))) for name in "abc")
    copy = shutil.copytree(a, tmp_path / "copy")
    assert merged("ab", a, a / "run.json", copy, b).kernels == 200
    assert merged("abc", a, tmp_path / "ab", c).findings[0].count == 3
    merged("bc", b, c)
    with pytest.raises(BadFolder, match="Merge the original runs"):
        merged("overlap", tmp_path / "ab", tmp_path / "bc")


def test_a_good_shard_does_not_hide_a_bad_one(saved, merged, make_run):
    good = saved("good", make_run(seed=1))
    assert not merged("one", good, saved("killed", make_run(seed=2, complete=False))).complete
    assert exit_status(merged("two", good, saved("idle", make_run(seed=3, paths={})))) == 3


def test_the_matrix_keeps_the_worst_and_timelines_join(saved, merged, make_run, make_finding):
    def run(seed, status, error):
        cells = [
            Cell(op="math.exp", type="f32", path="nvvm", status="ok", error_ulp=error),
            Cell(op="math.log", type="f32", path="nvvm", status=status),
        ]
        timeline = [Moment(seconds=10, kernels=100, findings=2, covered=50 - seed)]
        findings = make_finding(first_seen=1), make_finding(f"only-{seed}", first_seen=2)
        return saved(str(seed), make_run(*findings, seed=seed, matrix=cells, timeline=timeline))

    both = merged("out", run(1, "crash", 0.5), run(2, "ok", 1.5))
    assert [(cell.status, cell.error_ulp) for cell in both.matrix] == [("ok", 1.5), ("crash", None)]
    assert [tuple(dict(moment).values()) for moment in both.timeline] == [(10, 100, 2, 49), (20, 200, 3, 49)]


def test_one_run_stays_as_it_is(saved, make_run, make_finding):
    folder = saved("run", make_run(make_finding(versions=["21.1.8"]), command="sweep"))
    assert merge([folder], folder) == load_run(folder)
