import os
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpudiff.backends import effort, spirv, stages, validation
from gpudiff.backends.lowering import after_pre_passes, lower
from gpudiff.backends.mlir_opt import MalformedProgram
from gpudiff.backends.mlir_text import op_names, split_passes
from gpudiff.backends.model import PATHS, BadRequest, Param, Program, Recipe, Target
from gpudiff.backends.nvvm.lowering import NvvmLowering
from gpudiff.backends.pipelines import VARIANTS, check_recipe, index_width, passes, variants
from gpudiff.backends.toolchain import libdevice, obtainable_releases, open_toolchain
from gpudiff.backends.toolchain_passes import has_pass, known_passes
from gpudiff.backends.tools import run_tool

ELEMENTS = frozenset({"i8", "i16", "i64", "f64"})
TARGETS = {
    "vulkan": Target(
        "vulkan",
        "lavapipe",
        "",
        ELEMENTS | {"f16"},
        8,
        capabilities=("Shader", "Int64", "Float16", "StorageBuffer16BitAccess", "CooperativeMatrixKHR"),
        extensions=(
            "SPV_KHR_storage_buffer_storage_class",
            "SPV_KHR_16bit_storage",
            "SPV_KHR_cooperative_matrix",
        ),
        architecture="1.6",
    ),
    "opencl": Target("opencl", "pocl", "", ELEMENTS, 8, architecture="1.4"),
    "nvvm": Target("nvvm", "host", "", ELEMENTS | {"f16"}, 32, architecture="sm_80"),
}
SQUARE = "%r = arith.muli %x, %y : i32"
EXP = "%r = math.exp %x : f32"
BOOLEAN = """%p = arith.trunci %x : i32 to i1
%q = arith.trunci %y : i32 to i1
%s = arith.muli %p, %q : i1
%r = arith.extui %s : i1 to i32"""
VECTOR_LOAD = """%v = vector.load %a[%i] : memref<64xi32>, vector<2xi32>
%r = vector.extract %v[1] : i32 from vector<2xi32>"""
INDEX = """%n = index.add %i, %i
%m = arith.muli %n, %i : index
%r = memref.load %a[%m] : memref<64xi32>"""
SUBVIEW = """%s = memref.subview %a[4] [8] [2] : memref<64xi32> to memref<8xi32, strided<[2], offset: 4>>
%r = memref.load %s[%i] : memref<8xi32, strided<[2], offset: 4>>"""
LOOP = """%r = scf.for %j = %zero to %i step %i iter_args(%v = %x) -> (i32) {
%w = arith.floordivsi %v, %y : i32
scf.yield %w : i32
}"""


def program(body, name="k", element="i32", id_op="thread_id"):
    text = f"""\
gpu.func @{name}(%a: memref<64x{element}>) kernel attributes {{known_block_size = array<i32: 4, 1, 1>}} {{
%i = gpu.{id_op} x
%zero = arith.constant 0 : index
%x = memref.load %a[%i] : memref<64x{element}>
%y = memref.load %a[%zero] : memref<64x{element}>
{body}
memref.store %r, %a[%i] : memref<64x{element}>
gpu.return
}}
"""
    params = (Param(element, shape=(64,), strides=(1,)),)
    elements = frozenset(re.findall(r"[if]\d+", text))
    return Program(name, text, params, (1, 1, 1), (4, 1, 1), op_names(text), elements)


def batch(*bodies):
    return [program(body, f"k{number}") for number, body in enumerate(bodies)]


def kinds(results):
    return [[(failure.kind, failure.stage) for failure in result.failures] for result in results]


def run(toolchain, recipe, programs, **options):
    recipe = Recipe(recipe) if isinstance(recipe, str) else recipe
    return lower(toolchain, recipe, TARGETS[recipe.path], programs, **options)


@pytest.fixture(scope="module")
def toolchain():
    return open_toolchain(None)


@pytest.fixture
def wrapped(toolchain, tmp_path):
    """A toolchain with `script` for one tool. `real` runs the tool, and `has` searches its input."""

    def make(tool, script):
        (tmp_path / "bin").mkdir()
        for name in {"mlir-opt", "mlir-translate", "opt", "llc", "llvm-link"} - {tool}:
            (tmp_path / "bin" / name).symlink_to(toolchain.command(name)[0])
        real = f'real() {{ printf "%s\\n" "$input" | {shlex.join(toolchain.command(tool))} "$@"; }}'
        has = 'has() { printf "%s" "$input" | grep -q "$1"; }'
        wrapper = tmp_path / "bin" / tool
        wrapper.write_text(f"#!/bin/sh\ninput=$(cat)\n{real}\n{has}\n{script}\n")
        wrapper.chmod(0o755)
        opt = (str(tmp_path / "bin" / "mlir-opt"),)
        return replace(toolchain, prefix=tmp_path, opt_command=opt)

    return make


@pytest.mark.parametrize("path", PATHS)
def test_programs_with_different_helper_passes_share_a_binary(toolchain, path):
    results = run(toolchain, path, batch(SQUARE, INDEX, SUBVIEW, LOOP))
    assert kinds(results) == [[]] * 4
    (binary,) = {result.binary for result in results}
    if path == "nvvm":
        names = re.findall(r"\.entry (\w+)", binary.code.decode())
    else:
        names = spirv.parse(binary.code).entry_points()
    assert sorted(names) == ["k0", "k1", "k2", "k3"]


@pytest.mark.parametrize(("path", "variant"), [(path, name) for path in PATHS for name in VARIANTS[path]])
def test_each_variant_lowers_or_is_reported_missing(toolchain, path, variant):
    recipe = Recipe(path, variant)
    if variants(toolchain, path)[variant]:
        assert variant == "unified"  # a test pass from 21 on, which not every build has
        with pytest.raises(BadRequest, match="lacks"):
            check_recipe(toolchain, recipe, TARGETS[path])
        return
    (result,) = run(toolchain, recipe, [program(EXP, element="f32")])
    assert not result.failures
    assert result.binary.index_width == index_width(recipe)
    assert result.binary.bare_pointers == (variant == "bare-pointers")


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(("path", "stage"), [("vulkan", "mlir-opt"), ("opencl", "spirv-val")])
def test_a_failure_costs_only_its_own_program(toolchain, path, stage, isolate):
    programs = batch(SQUARE, BOOLEAN, SQUARE, "%r = math.ipowi %x, %y : i32", "%r = arith.new %x : i32")
    results = run(toolchain, path, programs, isolate=isolate)
    refused = [("unsupported", "mlir-opt")]
    assert kinds(results) == [[], [("invalid-output", stage)], [], refused, refused]
    assert results[0].binary is results[2].binary is not None
    assert results[1].binary is not results[0].binary
    assert (results[1].binary is not None) == (stage == "spirv-val")


def test_a_harmless_rule_is_reported_until_it_is_tolerated(toolchain):
    programs = batch(VECTOR_LOAD, VECTOR_LOAD)
    (failure,) = run(toolchain, "vulkan", programs)[0].failures
    assert failure.harmless
    first, second = run(toolchain, "vulkan", programs, tolerated=frozenset({failure.symptom}))
    assert not first.failures
    assert first.binary is second.binary is not None


def test_a_missing_declaration_masks_no_other_rule(toolchain):
    subgroup = "%s = gpu.subgroup_id : index\n%t = memref.load %a[%s] : memref<64xi32>\n"
    programs = batch(subgroup + SQUARE.replace("%y", "%t"), subgroup + VECTOR_LOAD.replace("%i", "%s"))
    first, _ = run(toolchain, "vulkan", programs)
    tolerated = frozenset(failure.symptom for failure in first.failures)
    assert tolerated == {"a subgroup built-in is used without its capability"}
    first, second = run(toolchain, "vulkan", programs, tolerated=tolerated)
    assert not first.failures
    assert "pointer" in second.failures[0].symptom


def test_a_type_that_the_device_lacks_is_validated_but_not_run(toolchain):
    (result,) = run(toolchain, "opencl", [program(EXP.replace("f32", "f16"), element="f16")])
    assert kinds([result]) == [[("unsupported", "driver")]]
    assert result.binary is None


def test_malformed_input_is_our_error(toolchain):
    with pytest.raises(MalformedProgram, match="undeclared"):
        run(toolchain, "nvvm", batch(SQUARE, "%r = arith.addi %x, %nothing : i32"))


@pytest.mark.parametrize("release", obtainable_releases())
def test_known_faults_of_each_release(release):
    programs = [
        program(SQUARE, "alone", id_op="global_id"),
        program(INDEX, "neighbour"),
        program("%r = arith.maxnumf %x, %y : f32", "largest", "f32"),
    ]
    alone, neighbour, largest = run(open_toolchain(release), "nvvm", programs)
    assert kinds([alone, neighbour]) == [[("crash", "mlir-opt")] if release < "22" else [], []]
    (conversion,) = largest.conversions
    assert conversion.became == (("llvm.intr.maxnum",) if release < "21" else ("__nv_fmaxf",))


def test_conversions_are_of_the_ops_that_survive(toolchain):
    body = """%dead = math.sin %x : f32
%one = arith.constant 1.0 : f32
%folded = math.cos %one : f32
%r = math.powf %x, %folded fastmath<afn> : f32"""
    programs = [program(EXP, "first", "f32"), program(body, "second", "f32")]
    _, result = run(toolchain, Recipe("nvvm", pre_passes="canonicalize"), programs)
    assert [(found.op, found.types, found.fastmath, found.became) for found in result.conversions] == [
        ("math.powf", "f32", {"afn"}, ("__nv_fast_powf",))
    ]
    (text,) = after_pre_passes(toolchain, Recipe("nvvm", pre_passes="cse"), TARGETS["nvvm"], programs[1:])
    assert "math.cos" in text
    assert "math.sin" not in text


@pytest.mark.parametrize(("path", "last"), [("vulkan", "spirv.GL.Exp"), ("opencl", "OpenCL.std.exp")])
def test_conversions_name_the_spirv_instruction(toolchain, path, last):
    (result,) = run(toolchain, path, [program(EXP, element="f32")], explains=True)
    assert result.conversions[0].became[-1] == last


def test_the_benefit_decides_a_transform_scripts_patterns(toolchain):
    script = NvvmLowering.variants["transform-first"].transform
    programs = [program(EXP, element="f32")]
    (high,) = run(toolchain, Recipe("nvvm", transform=script), programs)
    (low,) = run(toolchain, Recipe("nvvm", transform=script.replace("benefit = 10", "benefit = 0")), programs)
    assert high.conversions[0].became == ("__nv_expf",)
    assert low.conversions[0].became == ("llvm.intr.exp",)
    assert (low.binary.code, kinds([low])) == (b"", [[("unsupported", "llc")]])


def test_a_wrong_libdevice_signature_is_blamed_on_its_own_program(toolchain):
    body = "%n = arith.index_cast %i : index to {0}\n%r = math.fpowi %x, %n : f32, {0}"
    programs = [program(body.format(exponent), exponent, "f32") for exponent in ("i64", "i32")]
    assert kinds(run(toolchain, "nvvm", programs)) == [[("invalid-output", "interface")], []]


@pytest.mark.parametrize(("path", "expected"), [("vulkan", "CooperativeMatrix"), ("nvvm", "wmma")])
def test_a_contraction_reaches_the_matrix_instructions(toolchain, path, expected):
    tile, maps = "vector<16x16xf16>", [f"affine_map<(m, n, k) -> ({to})>" for to in ("m, k", "k, n", "m, n")]
    access = "%m[%zero, %zero]{} {{in_bounds = [true, true]}}"
    reads = [
        f"%{name} = vector.transfer_read {access.format(', %x')} : memref<16x16xf16>, {tile}"
        for name in "ABC"
    ]
    attributes = (
        f'indexing_maps = [{", ".join(maps)}], iterator_types = ["parallel", "parallel", "reduction"]'
    )
    lines = [
        *reads,
        f"%D = vector.contract {{{attributes}}} %A, %B, %C : {tile}, {tile} into {tile}",
        f"vector.transfer_write %D, {access.format('')} : {tile}, memref<16x16xf16>",
        "%r = arith.addf %x, %y : f16",
    ]
    flat = program("\n".join(lines), element="f16")
    text = flat.text.replace(") kernel", ", %m: memref<16x16xf16>) kernel")
    params = (*flat.params, Param("f16", shape=(16, 16), strides=(16, 1)))
    (result,) = run(toolchain, path, [replace(flat, text=text, params=params)], trace=True)
    assert all(failure.harmless for failure in result.failures)
    assert any(expected in step.text for step in result.steps if step.file in ("kernel.spv", "kernel.ptx"))


@pytest.mark.parametrize(
    ("recipe", "file"),
    [
        (Recipe("vulkan", "two-targets", pre_passes="cse"), "kernel.spv"),
        (Recipe("opencl"), "kernel.spv"),
        (Recipe("nvvm", "transform-last"), "kernel.ptx"),
    ],
)
def test_a_trace_is_a_script_that_gives_the_same_binary(toolchain, tmp_path, recipe, file):
    body = INDEX.replace("%r", "%z").replace("i32", "f32") + "\n%r = math.exp %z : f32"
    (result,) = run(toolchain, recipe, [program(body, element="f32")], trace=True)
    first, *steps = result.steps
    (tmp_path / first.file).write_text(first.text)
    folders = [toolchain.prefix / "bin", Path(toolchain.command("spirv-val")[0]).parent, os.environ["PATH"]]
    environment = {"PATH": os.pathsep.join(map(str, folders)), "LIBDEVICE": str(libdevice())}
    script = "\n".join(step.command for step in steps)
    subprocess.run(["/bin/sh", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / file).read_bytes() == result.binary.code


@pytest.fixture
def tool_runs(monkeypatch):
    """The name of each tool that is started."""
    started = []

    def counted(command, *rest):
        started.append(Path(command[0]).name)
        return run_tool(command, *rest)

    monkeypatch.setattr(stages, "run_tool", counted)
    return started


@pytest.mark.parametrize("path", PATHS)
def test_one_mlir_opt_serves_all_pipelines_but_a_wrapper_gets_each_apart(toolchain, wrapped, tool_runs, path):
    programs = batch(SQUARE, "%r = arith.ceildivsi %x, %y : i32", SQUARE)
    together = run(toolchain, path, programs, isolate=True, explains=True)
    assert tool_runs.count("mlir-opt") == 1
    apart = run(wrapped("mlir-opt", 'real "$@"'), path, programs, isolate=True, explains=True)
    assert tool_runs.count("mlir-opt") == 3 and kinds(together) == [[], [], []]
    assert [(one.binary.code, one.conversions) for one in together] == [
        (one.binary.code, one.conversions) for one in apart
    ]


@pytest.mark.parametrize(("failing", "runs"), [(1, 3), (2, 5)])
def test_a_tool_that_names_the_function_is_asked_little(wrapped, tool_runs, failing, runs):
    # It dies on the first function that has an xor.
    script = r"""name=$(echo "$input" | awk -F '[@(]' '/^define/ {f = $2} / xor / {print f; exit}')
        if [ "$name" ]; then echo "Running pass 'X' on function '@$name'" >&2; kill -SEGV $$; fi; real "$@"
    """
    bodies = [SQUARE] * 20 + ["%r = arith.xori %x, %y : i32"] * failing + [SQUARE] * 20
    results = run(wrapped("llc", script), "opencl", batch(*bodies))
    assert kinds(results) == [[]] * 20 + [[("crash", "llc")]] * failing + [[]] * 20
    assert tool_runs.count("llc") == runs


def test_a_search_that_cannot_end_within_its_effort_stops_early(wrapped, tool_runs):
    faulty = wrapped("mlir-translate", 'if has llvm.xor; then kill -SEGV $$; fi; real "$@"')
    with pytest.raises(effort.Exhausted), effort.at_most(120):
        run(faulty, "nvvm", batch(*["%r = arith.xori %x, %y : i32"] * 240))
    assert tool_runs.count("mlir-translate") < 60


def test_an_invalid_constant_is_traced_to_the_function_that_uses_it(toolchain):
    body = """%v = vector.broadcast %x : i32 to vector<2xi32>
    %c = arith.constant dense<[123456, 7]> : vector<2xi32>
    %w = arith.muli %v, %c : vector<2xi32>
    %r = vector.reduction <add>, %w : vector<2xi32> into i32"""
    code = run(toolchain, "opencl", batch(SQUARE, SQUARE, body, SQUARE))[0].binary.code
    numbered = enumerate(spirv.parse(code).instructions, 1)
    (position,) = [at for at, (op, words) in numbered if op == spirv.Op.Constant and words[2] == 123456]
    assert validation._function_at(code, position) == "k2"


@pytest.mark.parametrize(("fault", "kind"), [("kill -SEGV $$", "crash"), ("sleep 1000", "hang")])
def test_a_tool_that_dies_on_one_program(wrapped, monkeypatch, fault, kind):
    monkeypatch.setenv("GPUDIFF_HANG_SECONDS", "0.5")
    faulty = wrapped("mlir-opt", f'if has arith.xori; then {fault}; fi; real "$@"')
    results = run(faulty, "vulkan", batch(SQUARE, "%r = arith.xori %x, %y : i32", SQUARE))
    assert kinds(results) == [[], [(kind, "mlir-opt")], []]


@pytest.mark.parametrize("tool", ["mlir-opt", "mlir-translate"])
def test_a_fault_that_needs_company_names_the_least(wrapped, tool):
    together = "has @k1 && has @k3 && ! has '// -----'"
    faulty = wrapped(tool, f'if {together}; then kill -SEGV $$; fi; real "$@"')
    results = run(faulty, "nvvm", batch(*[SQUARE] * 5))
    assert kinds(results) == [[], [], [], [("crash", tool)], []]
    assert results[3].failures[0].company == ("k1",)
    assert all(result.binary for result in results)


@pytest.mark.parametrize(
    ("path", "edit", "symptom"),
    [
        ("opencl", "s/ptr<1>/ptr/g", "address space 1"),
        ("vulkan", 's/StorageBuffer>/Uniform>/g; s/"StorageBuffer"/"Uniform"/', "storage buffer"),
        ("vulkan", "/spirv.module/s/\\[Shader/[Shader, Float64/", "capability"),
    ],
)
def test_a_broken_interface_is_caught(wrapped, path, edit, symptom):
    (result,) = run(wrapped("mlir-opt", f'real "$@" | sed {shlex.quote(edit)}'), path, batch(SQUARE))
    assert kinds([result])[0][0] == ("invalid-output", "interface")
    assert symptom in result.failures[0].symptom


@pytest.mark.parametrize("path", PATHS)
def test_the_listed_passes_work_as_a_users_pipeline(toolchain, path):
    programs = batch(INDEX)
    recipe = Recipe(
        path, pipeline=f"builtin.module({', '.join(passes(toolchain, Recipe(path), programs[0]))})"
    )
    check_recipe(toolchain, recipe, TARGETS[path])
    assert run(toolchain, recipe, programs)[0].binary.code == run(toolchain, path, programs)[0].binary.code


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (Recipe("nvvm", pre_passes="canonicalise"), "does not refer to a registered pass"),
        (Recipe("nvvm", pipeline="gpu.module(cse"), "does not parse"),
        (Recipe("nvvm", pipeline="cse"), "left unconverted"),
        (Recipe("vulkan", pipeline="cse"), "no spirv.module"),
        (Recipe("nvvm", transform="module {"), "error"),
        (Recipe("nvvm", transform="module {}"), "cannot lower"),
        (Recipe("nvvm", "fastest"), "Choose from default"),
    ],
)
def test_a_useless_recipe_is_refused(toolchain, recipe, words):
    with pytest.raises(BadRequest, match=words):
        check_recipe(toolchain, recipe, TARGETS[recipe.path])


def test_pipeline_text(toolchain):
    text = "builtin.module(a{x=1,2 y='(,'}, gpu.module(b, func.func(c)))"
    assert split_passes(text) == ["a{x=1,2 y='(,'}", "gpu.module(b)", "gpu.module(func.func(c))"]
    assert index_width(Recipe("nvvm", pipeline="convert-gpu-to-nvvm{index-bitwidth=32}")) == 32
    assert index_width(Recipe("vulkan", pipeline="convert-gpu-to-spirv{use-64bit-index}")) == 64
    assert has_pass(toolchain, "cse")
    assert not has_pass(toolchain, "no-such-pass")
    asked = ["no-such-pass", "cse", "canonicalize{top-down=true}", "cse{no-such-option=1}", "sccp"]
    assert known_passes(toolchain, asked) == ["cse", "canonicalize{top-down=true}", "sccp"]
