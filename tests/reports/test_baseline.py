import pytest

from gpudiff.reports.baseline import apply_baseline, load_baseline, update_baseline
from gpudiff.reports.folder import BadFolder
from gpudiff.reports.model import Recipe

EDITED = """\
# Our known faults.
format = 1

# about b
[[finding]]
id = "b"  # seen in March
note = "waits for review"
upstream = "https://example.org/1"

# about d
[[finding]]
id = "d"

# about f
[[finding]]
id = "f"
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "baseline.toml"


def ids(file):
    return [entry.id for entry in load_baseline(file).entries]


def test_an_entry_holds_a_readable_reproducer(file, saved, make_run, make_finding):
    finding = make_finding(recipe=Recipe(path="vulkan", pre_passes="cse"), device="lavapipe")
    run = make_run(finding)
    update_baseline(file, run, saved("run", run))
    (entry,) = load_baseline(file).entries
    assert (entry.recipe, entry.device, entry.kernel) == (finding.recipe, "lavapipe", finding.kernel)
    assert entry.inputs == '["run"]\n'
    assert finding.kernel in file.read_text()


def test_any_text_survives(file, tmp_path, make_run, make_finding, awkward):
    texts = [awkward, "\nstarts blank", "a\r\nb\n", "ends with '", "back\\slash\n"]
    findings = [
        make_finding(str(n), kernel=text, title=text, recipe=Recipe(path="nvvm", transform=text))
        for n, text in enumerate(texts)
    ]
    for _ in range(2):
        update_baseline(file, make_run(*findings), tmp_path)
        entries = load_baseline(file).entries
        assert [{entry.kernel, entry.title, entry.recipe.transform} for entry in entries] == [
            {t} for t in texts
        ]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_an_update_keeps_what_people_wrote(file, tmp_path, make_run, make_finding, encoding, newline):
    file.write_text(EDITED, encoding=encoding, newline=newline)
    run = make_run(*map(make_finding, "gcba"), stale=["d"])
    assert update_baseline(file, run, tmp_path) == (["a", "c", "g"], [], ["d"])
    text = file.read_text()
    assert ids(file) == list("abcdfg")
    assert all(paragraph in text for paragraph in EDITED.split("\n\n"))
    assert load_baseline(file).entries[1].kernel == run.findings[0].kernel

    update_baseline(file, run, tmp_path)
    assert file.read_text() == text


def test_pruning_drops_only_stale_entries_and_their_comments(file, tmp_path, make_run):
    file.write_text(EDITED)
    assert update_baseline(file, make_run(stale=["d"]), tmp_path, prune=True).pruned == ["d"]
    assert file.read_text() == EDITED.replace('# about d\n[[finding]]\nid = "d"\n\n', "")


def test_a_clean_run_gives_a_baseline_that_can_grow(file, tmp_path, make_run, make_finding):
    update_baseline(file, make_run(), tmp_path)
    assert ids(file) == []
    update_baseline(file, make_run(make_finding()), tmp_path)
    assert ids(file) == ["remsi"]


def test_only_listed_ids_are_known(file, make_run, make_finding):
    file.write_text(EDITED)
    run = make_run(make_finding("b"), make_finding("same-op", known=True, note="of another baseline"))
    apply_baseline(run, load_baseline(file))
    assert [(finding.known, finding.note, finding.upstream) for finding in run.findings] == [
        (True, "waits for review", "https://example.org/1"),
        (False, "", ""),
    ]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b'[[finding]]\nid = "a"\n[[finding]]\nid = "a"\n', "lists 'a' 2 times"),
        (b'[[finding]]\nid = "a"\n[[finding]]\nnote = "x"\n', "finding #2 id: Field required"),
        (b'[[finding]]\nid = "a"\nnotes = "x"\n', "finding #1 notes"),
        (b'[[findings]]\nid = "a"\n', "findings"),
        (b'[[entries]]\nid = "a"\n', "entries"),
        (b"[[finding]]\nid = a\n", "line 2"),
        (b'finding = [{id = "a"}]\n', "inline"),
        (b"format = 2\n", "Upgrade gpudiff"),
        ("format = 1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_file_is_explained_and_left_alone(file, tmp_path, make_run, make_finding, content, reason):
    file.write_bytes(content)
    with pytest.raises(BadFolder, match=reason):
        update_baseline(file, make_run(make_finding()), tmp_path)
    assert file.read_bytes() == content


def test_a_missing_baseline_is_an_error(file):
    with pytest.raises(BadFolder, match="gpudiff baseline RUN FILE"):
        load_baseline(file)
