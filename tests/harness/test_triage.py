"""One fault is one finding, whatever surrounds it, and what is no fault is none."""

import json

import pytest

KERNEL = """
gpu.module @kernels {{
  {functions}
  gpu.func @kernel(%in: memref<2x{type}>, %out: memref<2x{type}>) kernel {{
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %x = memref.load %in[%c0] : memref<2x{type}>
    %y = memref.load %in[%c1] : memref<2x{type}>
    {body}
    memref.store %r, %out[%c0] : memref<2x{type}>
    gpu.return
  }}
}}
"""
REMAINDER = "%r = arith.remsi %x, %y : i32"
WRAPPED_REMAINDERS = {
    "in a call": (
        "%r = func.call @remainder(%x, %y) : (i32, i32) -> i32",
        f"func.func @remainder(%x: i32, %y: i32) -> i32 {{\n{REMAINDER}\nreturn %r : i32\n}}",
    ),
    "on a loop's first trip": (
        """%r = scf.for %i = %c0 to %c3 step %c1 iter_args(%carried = %x) -> i32 {
             %next = arith.remsi %carried, %y : i32
             scf.yield %next : i32
           }""",
        "",
    ),
}


@pytest.fixture
def check(gpudiff, tmp_path):
    def run(body, inputs, *options, type="i32", functions=""):
        (tmp_path / "kernel.mlir").write_text(KERNEL.format(body=body, type=type, functions=functions))
        (tmp_path / "inputs.json").write_text(json.dumps([inputs, [77, 77]]))
        launch = ("--grid", "1,1,1", "--block", "1,1,1")
        return gpudiff("check", "kernel.mlir", "--inputs", "inputs.json", *launch, *options)

    return run


@pytest.mark.parametrize("wrapping", WRAPPED_REMAINDERS)
def test_a_fault_keeps_its_id_inside_a_region(check, wrapping):
    body, functions = WRAPPED_REMAINDERS[wrapping]
    (plain,) = check(REMAINDER, [-(2**31), 3], "--path", "vulkan").findings
    (wrapped,) = check(body, [-(2**31), 3], "--path", "vulkan", functions=functions).findings
    assert (wrapped["id"], wrapped["ops"], wrapped["computing_ops"]) == (plain["id"], ["arith.remsi"], 1)


def test_ops_that_misread_an_emulated_integer_share_a_finding(gpudiff):
    ops = ["arith.divsi", "arith.maxsi", "arith.shrsi"]
    ended = gpudiff("sweep", "--path", "vulkan", "--ops", ",".join(ops), "--types", "i4")
    (finding,) = ended.findings
    assert sorted(finding["ops"]) == ops


def test_a_rewrite_that_is_wrong_for_both_signs_is_one_finding(gpudiff, planted):
    prefix = planted(
        before=r'if "sccp" in arguments: text = re.sub(r"arith.div([su])i", r"arith.rem\1i", text)'
    )
    ended = gpudiff(
        *("sweep", "--mlir", prefix, "--path", "nvvm", "--pre-passes", "sccp"),
        *("--ops", "arith.divsi,arith.divui", "--types", "i32"),
    )
    (finding,) = ended.findings
    assert (finding["stage"], sorted(finding["ops"])) == ("sccp", ["arith.divsi", "arith.divui"])


def test_what_the_hosts_code_generator_gets_wrong_is_no_finding(check):
    """Unoptimised x86 code leaves the upper bits of this i4 in the comparison."""
    body = """
    %wide = vector.broadcast %x : i32 to vector<1xi32>
    %narrow = arith.trunci %wide : vector<1xi32> to vector<1xi4>
    %limit = arith.constant dense<-3> : vector<1xi4>
    %larger = arith.maxui %narrow, %limit : vector<1xi4>
    %odd = arith.trunci %y : i32 to i1
    scf.if %odd {
      memref.store %y, %out[%c1] : memref<2xi32>
    }
    %back = arith.extui %larger : vector<1xi4> to vector<1xi32>
    %r = vector.extract %back[0] : i32 from vector<1xi32>
    """
    ended = check(body, [-6, 1], "--path", "nvvm")
    assert (ended.status, ended.run["paths"]["nvvm"]["executed"]) == (0, 1)


def test_what_the_hosts_code_generator_fuses_wrongly_is_no_finding(check):
    """x86 takes this for the high half of a 16-bit product, and then stores nothing."""
    body = """
    %narrow = vector.broadcast %x : i16 to vector<16xi16>
    %wide = arith.extsi %narrow : vector<16xi16> to vector<16xi64>
    %factor = arith.constant dense<-593> : vector<16xi64>
    %product = arith.muli %wide, %factor : vector<16xi64>
    %count = arith.constant dense<48> : vector<16xi64>
    %top = arith.shrui %product, %count : vector<16xi64>
    %cut = arith.trunci %top : vector<16xi64> to vector<16xi16>
    %r = vector.reduction <maxui>, %cut : vector<16xi16> into i16
    """
    ended = check(body, [7, 0], "--path", "nvvm", type="i16")
    assert (ended.status, ended.run["paths"]["nvvm"]["executed"]) == (0, 1)


def test_an_op_that_is_folded_away_has_no_wrong_pattern(gpudiff, tmp_path):
    body = """
    %same = arith.maxnumf %x, %x : f64
    %lane = arith.constant 0 : i32
    %width = arith.constant 32 : i32
    %r, %valid = gpu.shuffle idx %same, %lane, %width : f64
    """
    text = KERNEL.format(body=body, type="f64", functions="").replace("%out[%c0]", "%out[%id]")
    text = text.replace("%c3 = arith.constant 3 : index", "%id = gpu.thread_id x").replace("<2x", "<32x")
    (tmp_path / "kernel.mlir").write_text(text)
    ended = gpudiff("check", "kernel.mlir", "--path", "nvvm", "--grid", "1,1,1", "--block", "32,1,1")
    assert (ended.status, ended.run["paths"]["nvvm"]["executed"]) == (0, 1)


def test_a_loop_that_a_pass_makes_endless_is_blamed_on_that_pass(check, planted, monkeypatch):
    monkeypatch.setenv("GPUDIFF_HANG_SECONDS", "1")
    body = """
    %one = arith.constant 1 : i32
    %r = scf.while (%n = %x) : (i32) -> i32 {
      %going = arith.cmpi sgt, %n, %one : i32
      scf.condition(%going) %n : i32
    } do {
    ^bb0(%n: i32):
      %next = arith.subi %n, %one : i32
      scf.yield %next : i32
    }
    """
    prefix = planted(before='if "sccp" in arguments: text = text.replace("arith.subi", "arith.muli")')
    (finding,) = check(body, [5, 0], "--path", "nvvm", "--mlir", prefix, "--pre-passes", "sccp").findings
    assert (finding["kind"], finding["blame"]["culprit"], finding["stage"]) == ("hang", "mlir", "sccp")
