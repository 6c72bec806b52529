"""Users' files, as they really have them."""

import subprocess
from pathlib import Path

import pytest

from gpudiff.backends.model import BadRequest
from gpudiff.backends.toolchain import obtainable_releases, open_toolchain
from gpudiff.generators.printing import print_kernel, print_module
from gpudiff.harness.loading import kernels_from_text

KERNELS = Path(__file__).parent / "kernels"
RUNNER_TEST = (KERNELS / "runner_test.mlir").read_text()
BARE = """gpu.func @copy(%from: memref<8xi32>, %to: memref<8xi32>) kernel ATTRIBUTES {
  %i = gpu.thread_id x
  %x = memref.load %from[%i] : memref<8xi32>
  memref.store %x, %to[%i] : memref<8xi32>
  gpu.return
}
"""
SIZED = BARE.replace("ATTRIBUTES", "attributes {known_block_size = array<i32: 8, 1, 1>}")
UNSIZED = BARE.replace("ATTRIBUTES", "")


@pytest.fixture(scope="module", params=obtainable_releases())
def release(request):
    return request.param


def read(text, release=None, **launch):
    return kernels_from_text(open_toolchain(release), text, "user.mlir", **launch)


def refusal(text, release=None, **launch):
    with pytest.raises(BadRequest) as raised:
        read(text, release, **launch)
    return str(raised.value)


def line_of(kernel, name):
    return next(op.line for op in kernel.walk() if op.name == name)


def test_a_runner_test_gives_one_kernel_for_each_distinct_launch(release):
    found = read(RUNNER_TEST, release)
    assert [(one.kernel.grid, one.kernel.block, one.shapes, one.scalars) for one in found] == [
        ((3, 1, 1), (2, 1, 1), {0: (6,)}, {1: 0.5}),
        ((10, 1, 1), (2, 1, 1), {0: (20,)}, {1: -3.0}),
    ]
    first = found[0]
    assert (first.origin, first.notes) == ("user.mlir:11", [])
    assert first.launch_source == "grid from the launch on line 28, block from the launch on line 28"
    assert first.kernel.target_env.startswith("#spirv.target_env<#spirv.vce<v1.3, [Shader]")
    assert line_of(first.kernel, "arith.mulf") == 15


def test_a_launch_region_is_outlined_and_its_branches_are_lifted(release):
    (found,) = read((KERNELS / "launch_region.mlir").read_text(), release)
    kernel = found.kernel
    assert (kernel.grid, kernel.block, found.origin) == ((3, 1, 1), (5, 1, 1), "user.mlir:14")
    assert (found.shapes, found.scalars) == ({0: (3, 5)}, {1: -7})
    assert list(kernel.functions) == ["twice"]
    assert (line_of(kernel, "scf.if"), line_of(kernel, "arith.addi")) == (18, 3)
    assert not any(op.attrs.get("unknown") for op in kernel.walk())
    assert found.notes == ["its branches are tested as lift-cf-to-scf rewrites them"]


def test_lines_are_true_in_later_chunks(release):
    start = f"// no kernel\n// -----\nfunc.func private @host()\n// -----\n{SIZED}// -----\n\n"
    found = read(start + SIZED, release)
    assert [(one.origin, line_of(one.kernel, "memref.load")) for one in found] == [
        ("user.mlir:5", 7),
        ("user.mlir:13", 15),
    ]
    message = refusal(start + SIZED.replace("memref.load", "memref.lode"), release)
    assert message.startswith("user.mlir:15:8: error: custom op 'memref.lode' is unknown")


@pytest.mark.parametrize(
    "text",
    [
        SIZED.replace("\n", "\r\n"),
        SIZED.rstrip() + " // no line break at the end",
        f"gpu.module @m {{ {SIZED} }}",
        f"module {{\n{SIZED}}}",
        f'module @outer {{ module {{ gpu.module @"a, b" {{ {SIZED} }} }} }}',
        "!buffer = memref<8xi32>\n" + SIZED.replace("memref<8xi32>", "!buffer"),
        "func.func private @unused()\n!word = i32\n" + SIZED.replace("xi32", "x!word"),
    ],
)
def test_the_surroundings_do_not_change_the_kernel(text):
    (found,) = read(text)
    assert print_module(found.kernel) == print_module(read(SIZED)[0].kernel)


def test_generic_syntax_with_another_files_locations_keeps_its_own_lines():
    command = [*open_toolchain(None).command("mlir-opt"), "--mlir-print-op-generic", "--mlir-print-debuginfo"]
    generic = subprocess.run(command, input=RUNNER_TEST, capture_output=True, text=True, check=True).stdout
    assert "#loc" in generic
    found = read(generic)
    assert [print_module(one.kernel) for one in found] == [print_module(x.kernel) for x in read(RUNNER_TEST)]
    assert '"arith.mulf"' in generic.splitlines()[line_of(found[0].kernel, "arith.mulf") - 1]


def test_kernels_of_one_name_in_nested_modules_get_their_own_launches():
    def module(threads):
        return f"""module attributes {{gpu.container_module}} {{
          gpu.module @m {{ {UNSIZED.replace("@copy", '@"1st.copy @a"')} }}
          func.func private @never_called(%a: memref<8xi32>) {{
            %c1 = arith.constant 1 : index
            %n = arith.constant {threads} : index
            gpu.launch_func @m::@"1st.copy @a" blocks in (%c1, %c1, %c1) threads in (%n, %c1, %c1)
                args(%a : memref<8xi32>, %a : memref<8xi32>)
            return
          }}
        }}
        """

    found = read(module(4) + module(8))
    assert [(one.kernel.name, one.kernel.block[0]) for one in found] == [
        ("_1st_copy__a", 4),
        ("_1st_copy__a", 8),
    ]


def test_a_launch_region_in_a_nested_module_is_outlined():
    region = (KERNELS / "launch_region.mlir").read_text()
    (found,) = read(f"module @outer {{ module @inner {{\n{region}}} }}")
    assert found.kernel.block == (5, 1, 1)


def test_options_outrank_the_file_and_say_so():
    (found,) = read(SIZED, grid=(2, 1, 1), block=(4, 1, 1))
    assert (found.kernel.grid, found.kernel.block) == ((2, 1, 1), (4, 1, 1))
    assert found.notes == ["--block overrides its known_block_size"]


def test_the_entry_point_abi_gives_the_block():
    abi = "attributes {spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [4, 2, 1]>}"
    (found,) = read(BARE.replace("ATTRIBUTES", abi))
    assert found.kernel.block == (4, 2, 1)
    assert found.launch_source == "grid from the default, block from spirv.entry_point_abi"


def test_the_target_of_the_gpu_module_is_the_target_env():
    target = "#spirv.target_env<#spirv.vce<v1.5, [Shader, Int64], []>, #spirv.resource_limits<>>"
    (found,) = read(f"gpu.module @m [#nvvm.target, {target}] {{ {SIZED} }}")
    assert found.kernel.target_env == target


def test_attributes_that_a_kernel_cannot_hold_are_named():
    (found,) = read(SIZED.replace("known_block", "nvvm.maxnreg = 8 : i32, known_block"))
    assert found.notes == ["the gpu.func on line 1 is tested without nvvm.maxnreg"]


def test_attributions_are_not_arguments(release):
    buffers = "workgroup(%w: memref<2xf32, 3>) private(%p: memref<1xi8, #gpu.address_space<private>>)"
    kernel = read(SIZED.replace("kernel", f"{buffers} kernel"), release)[0].kernel
    assert len(kernel.args) == 2
    assert [value.memref.space for value in kernel.workgroup + kernel.private] == [
        "3",
        "#gpu.address_space<private>",
    ]


def test_a_kernel_takes_along_only_the_symbols_that_it_needs():
    (found,) = read("""gpu.module @m {
      memref.global "private" constant @table : memref<2xf32> = dense<[1.5, 0x7F800000]>
      memref.global "private" @unused : memref<2xf32>
      func.func private @outside(i32) -> i32
      func.func @"two words"(%x: i32) -> i32 {
        %y = func.call @outside(%x) : (i32) -> i32
        return %y : i32
      }
      func.func @again(%x: i32) -> i32 {
        %y = func.call @again(%x) : (i32) -> i32
        return %y : i32
      }
      gpu.func @k(%x: i32) kernel {
        %table = memref.get_global @table : memref<2xf32>
        %y = func.call @"two words"(%x) : (i32) -> i32
        %z = func.call @again(%x) : (i32) -> i32
        gpu.return
      }
    }""")
    kernel = found.kernel
    assert list(kernel.functions) == ["two_words", "again_"]
    assert [op.line for op in kernel.walk() if op.attrs.get("unknown")] == [14, 6, 10]
    assert "0x7F800000" in kernel.preamble and "unused" not in kernel.preamble
    for text in (print_module(kernel), print_kernel(kernel, "renamed")):
        assert read(text)[0].kernel.preamble.count("sym_name") == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "user.mlir holds no kernel"),
        (SIZED.replace(" kernel ", " "), "marked `kernel`"),
        (UNSIZED, "user.mlir:1: @copy uses gpu.thread_id, but the file gives no constant block size"),
        (SIZED.replace("thread_id", "block_id"), "Pass --grid X,Y,Z"),
        (SIZED.replace("i32: 8", "i32: 0"), "the block size 0,1,1 from known_block_size is outside"),
        (SIZED.replace("thread_id x", "thread_id x upper_bound 4"), "user.mlir:2: the launch exceeds"),
        (SIZED.replace("gpu.return", "cf.br ^loop\n^loop:\ncf.br ^loop"), "user.mlir:5: cf.br makes"),
        (SIZED.rstrip("}\n"), "error: "),
        (
            "%n = arith.constant 1 : index\ngpu.launch blocks(%a, %b, %c) in (%d = %n, %e = %n, %f = %n) "
            "threads(%g, %h, %i) in (%j = %n, %k = %n, %l = %n) { gpu.terminator }",
            "user.mlir:2: this gpu.launch cannot be outlined",
        ),
        (
            "gpu.module @m {"
            + SIZED.replace("%i =", "%c = arith.constant dense_resource<blob> : vector<1xi8>\n%i =")
            + '} {-# dialect_resources: {builtin: {blob: "0x0100000007"}} #-}',
            "user.mlir:2: gpudiff cannot carry a dense_resource",
        ),
    ],
)
def test_what_cannot_be_tested_is_refused_with_its_cause(text, message):
    assert message in refusal(text)
