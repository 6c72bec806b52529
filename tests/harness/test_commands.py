import json
from pathlib import Path

import pytest

from gpudiff.backends.toolchain import obtainable_releases

EXAMPLES = Path(__file__).parents[2] / "examples"
MULTIPLY = EXAMPLES / "multiply.mlir"
TINY = ("--path", "nvvm", "--ops", "arith.addi", "--types", "i32", "--pipeline", "default")


def kernel_with(body, arguments="%a: memref<4xi32>"):
    launch = "known_block_size = array<i32: 4, 1, 1>, known_grid_size = array<i32: 1, 1, 1>"
    lines = [
        f"gpu.func @k({arguments}) kernel attributes {{{launch}}} {{",
        "%i = gpu.thread_id x",
        *body,
        "gpu.return",
        "}",
    ]
    return "\n".join(lines)


def test_two_times_three_is_six_on_every_path(gpudiff):
    ended = gpudiff("doctor")
    assert ended.status == 0 and ended.output.count("2.0 × 3.0 on 4×4 gives 6.0\n") >= 3
    assert "on the host CPU" in ended.output


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("--ops", "remsi"), 2, "arith.remsi"),
        (("--types", "f31"), 2, "f16, bf16"),
        (("--ops", "math.exp", "--types", "i32"), 2, "Widen"),
        (("--path", "metal"), 2, "vulkan, opencl, nvvm"),
        (("--mlir", "/no/such/prefix"), 2, "bin/"),
        (("--time", "soon"), 2, "90s"),
        (("--shard", "5/4"), 2, "I/N"),
        (("--baseline", "missing.toml"), 2, "gpudiff baseline"),
        (("--device", "abacus"), 3, "doctor"),
        (("--pipeline", "cse"), 2, "--path"),
        (("--path", "nvvm", "--pipeline", "no-such-pass"), 2, "does not refer to a registered pass"),
        (("--path", "nvvm", "--pipeline", "cse"), 2, "cannot lower"),
        (("--path", "nvvm", "--pre-passes", "cse("), 2, "does not parse"),
        (("--path", "nvvm", "--out", "/proc/none"), 2, "Cannot write"),
        (("--path", "vulkan", "--ops", "math.erf", "--kernels", "4"), 3, "No kernel ran"),
    ],
)
def test_what_cannot_be_done_gets_one_message(gpudiff, arguments, status, words):
    ended = gpudiff("fuzz", *arguments)
    assert ended.status == status and words in ended.output


def test_a_folder_with_files_is_left_alone(gpudiff, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    assert gpudiff("fuzz", *TINY, "--out", tmp_path).status == 2
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


def test_options_can_stand_in_pyproject(gpudiff, tmp_path):
    config = tmp_path / "pyproject.toml"
    config.write_text(
        '[tool.gpudiff]\npath = ["nvvm"]\ntime = "1h"\n[tool.gpudiff.fuzz]\nops = "arith.addi"\nseed = 5\n'
    )
    run = gpudiff("fuzz", "--kernels", 3, "--types", "i32", "--pipeline", "default").run
    assert (list(run["paths"]), run["seed"], run["kernels"]) == (["nvvm"], 5, 3)
    config.write_text("[tool.gpudiff]\nsede = 5\n")
    ended = gpudiff("fuzz")
    assert ended.status == 2 and "'sede'" in ended.output


def test_check_reads_standard_input_and_given_inputs(gpudiff, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps([[[value] * 4] * 4 for value in (2, 3, 0)]))
    ended = gpudiff("check", "-", "--inputs", "in.json", stdin=MULTIPLY.read_text().replace("\n", "\r\n"))
    assert ended.status == 0
    assert [(stats["executed"], stats["bounded"]) for stats in ended.run["paths"].values()] == [(1, 16)] * 3


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (["%c = arith.constant 9 : index", "%x = memref.load %a[%c] : memref<4xi32>"], "<stdin>:4"),
        (["%z = arith.constant 0 : i32", "%x = arith.divsi %z, %z : i32"], "<stdin>:4"),
        (
            [
                "%c = arith.constant 0 : index",
                "%x = arith.index_cast %i : index to i32",
                "memref.store %x, %a[%c] : memref<4xi32>",
            ],
            "race",
        ),
        (["%x = arith.nonsense"], "arith.nonsense"),
    ],
)
def test_check_refuses_a_kernel_without_a_meaning(gpudiff, body, words):
    ended = gpudiff("check", "-", "--path", "nvvm", stdin=kernel_with(body))
    assert ended.status == 2 and words in ended.output and not list(ended.folder.glob("findings/*"))


def test_check_draws_inputs_that_a_division_can_take(gpudiff):
    body = [
        "%x = memref.load %a[%i] : memref<4xi32>",
        "%y = arith.divsi %x, %x : i32",
        "memref.store %y, %a[%i] : memref<4xi32>",
    ]
    assert gpudiff("check", "-", "--path", "nvvm", stdin=kernel_with(body)).status == 0


def test_an_unknown_op_is_named_and_is_no_pass(gpudiff):
    ended = gpudiff("check", "-", "--path", "nvvm", stdin=kernel_with(['gpu.printf "hello"']))
    assert ended.status == 3 and "gpu.printf at line 3" in ended.output


@pytest.mark.parametrize("benefit", [5, 0])
def test_libdevice_must_win_by_its_benefit(gpudiff, tmp_path, benefit):
    script = tmp_path / "script.mlir"
    script.write_text(
        (EXAMPLES / "libdevice_first.mlir").read_text().replace("benefit = 5", f"benefit = {benefit}")
    )
    ops = ["arith.remf", "math.exp", "math.exp2"]
    ended = gpudiff("sweep", "--transform", script, "--ops", ",".join(ops), "--types", "f32")
    losers = sorted(op for one in ended.findings for op in one["ops"] if one["kind"] == "wrong-pattern")
    assert (ended.status, losers) == ((0, []) if benefit else (1, ops))


def test_a_sweep_shows_support_error_and_lowering(gpudiff):
    ended = gpudiff("sweep", "--path", "vulkan,nvvm", "--ops", "math.erf", "--types", "f16,f32")
    cells = {(cell["path"], cell["type"]): cell for cell in ended.run["matrix"] if cell["op"] == "math.erf"}
    assert cells["vulkan", "f32"]["status"] == "unsupported"
    cell = cells["nvvm", "f32"]
    assert (cell["status"], cell["lowering"]) == ("ok", "__nv_erff") and 0 < cell["error_ulp"] <= cell[
        "allowed_ulp"
    ]
    assert ended.run["paths"]["nvvm"]["elements"] > 2**16


def test_diff_tells_a_mended_fault_from_a_missed_one(gpudiff):
    """MLIR 21 mended `ceildivsi`. No release has mended `remsi` on Vulkan."""
    old, new = obtainable_releases()[0], obtainable_releases()[-1]
    sweep = ("sweep", "--path", "vulkan", "--types", "i32")
    before = gpudiff(*sweep, "--mlir", old, "--ops", "arith.ceildivsi,arith.remsi")
    after = gpudiff(*sweep, "--mlir", new, "--ops", "arith.ceildivsi")

    def changes(first, second):
        ended = gpudiff("diff", first.folder, second.folder)
        found = ended.run["comparison"]["changes"]
        return ended.status, {one["subject"].split()[0]: one["what"] for one in found if one["finding"]}

    assert changes(before, after) == (0, {"arith.ceildivsi": "gone", "arith.remsi": "same"})
    assert changes(after, before) == (1, {"arith.ceildivsi": "new", "arith.remsi": "same"})


def test_shards_differ_and_merge(gpudiff):
    shards = [gpudiff("fuzz", *TINY, "--kernels", 20, "--seed", 1, "--shard", f"{n}/2") for n in (1, 2)]
    merged = gpudiff("report", *(shard.folder for shard in shards))
    assert shards[0].run["ops"] != shards[1].run["ops"]
    assert (merged.status, merged.run["kernels"]) == (0, 40)
