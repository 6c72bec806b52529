"""NVVM: `convert-gpu-to-nvvm`, the real libdevice, then PTX from llc."""

import re
from collections.abc import Sequence
from functools import cache, cached_property

from ..failures import unsupported
from ..llvm_lowering import (
    CLEAN_UP,
    DIVISION_HELPER,
    MATRIX_HELPERS,
    VECTOR_HELPER,
    VIEW_HELPERS,
    LlvmLowering,
)
from ..mlir_text import Module, split_passes
from ..model import CannotTest, Failure, Program
from ..stages import TRANSFORM_PASSES, Built, Item, Stopped, Variant, helpers_for
from ..toolchain import Toolchain, libdevice
from ..tools import hang_seconds, run_tool

TRIPLE = "nvptx64-nvidia-cuda"
ALL_IN_ONE = "gpu-lower-to-nvvm-pipeline"

_PATTERN_DIALECTS = ("arith", "math", "memref", "index", "cf", "func", "ub")
_LLVM_TYPES = {"float": "f32", "double": "f64", "half": "f16", "void": "", "ptr": "!llvm.ptr"}
_HELPERS = MATRIX_HELPERS | VIEW_HELPERS | DIVISION_HELPER


def _passes(options: str = "", rest: Sequence[str] = ("gpu.module(convert-to-llvm)",)) -> tuple[str, ...]:
    return (
        "gpu.module(convert-scf-to-cf)",
        f"gpu.module(convert-gpu-to-nvvm{{{options}has-redux=true}})",
        *rest,
        *CLEAN_UP,
    )


def _by_transform(position: int, where: str) -> Variant:
    patterns = [f'dialect_to_llvm "{dialect}"' for dialect in _PATTERN_DIALECTS]
    patterns += ["vector.vector_to_llvm", "gpu.gpu_wmma_to_nvvm"]
    patterns.insert(position, "gpu.gpu_to_nvvm {benefit = 10 : i16}")
    listed = "\n".join(f"      transform.apply_conversion_patterns.{pattern}" for pattern in patterns)
    script = f"""\
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%file: !transform.any_op {{transform.readonly}}) {{
    %kernels = transform.structured.match ops{{["gpu.module"]}} in %file
      : (!transform.any_op) -> !transform.any_op
    transform.apply_conversion_patterns to %kernels {{
{listed}
    }} with type_converter {{
      transform.apply_conversion_patterns.memref.memref_to_llvm_type_converter {{index_bitwidth = 64}}
    }} {{legal_dialects = ["llvm", "nvvm"], legal_ops = ["gpu.module"], partial_conversion}}
      : !transform.any_op
    transform.yield
  }}
}}
"""
    description = f"transform dialect, the libdevice patterns at a higher benefit and listed {where}"
    return Variant(
        description, ("gpu.module(convert-scf-to-cf)", *TRANSFORM_PASSES, *CLEAN_UP), transform=script
    )


class NvvmLowering(LlvmLowering):
    variants = {  # noqa: RUF012
        "default": Variant("convert-gpu-to-nvvm with memref descriptors and a 64-bit index", _passes()),
        "bare-pointers": Variant(
            "memrefs passed as bare pointers", _passes("use-bare-ptr-memref-call-conv=true ")
        ),
        "index32": Variant(
            "a 32-bit index",
            _passes(
                "index-bitwidth=32 ", ["convert-index-to-llvm{index-bitwidth=32}", "convert-math-to-llvm"]
            ),
            index_width=32,
        ),
        "dynamic": Variant(
            "convert-to-llvm{dynamic=true}, which takes its patterns from the attached target",
            (
                "nvvm-attach-target",
                "convert-scf-to-cf",
                "gpu.module(convert-to-llvm{dynamic=true})",
                *CLEAN_UP,
            ),
        ),
        "all-in-one": Variant(f"{ALL_IN_ONE}, up to where it serializes the module", (ALL_IN_ONE,)),
        "transform-first": _by_transform(0, "first"),
        "transform-between": _by_transform(1, "between arith's and math's"),
        "transform-last": _by_transform(len(_PATTERN_DIALECTS) + 2, "last"),
    }
    dialects = frozenset({"llvm", "nvvm"})
    always_record_conversions = True

    def with_helpers(self, source: str) -> list[str]:
        passes = list(self.variant.passes)
        # This helper knows only a 64-bit index. With another, it gets what convert-gpu-to-nvvm leaves.
        at = 0 if self.index_width == 64 else -len(CLEAN_UP)
        passes[at:at] = helpers_for(source, VECTOR_HELPER)
        return [*helpers_for(source, _HELPERS), *passes]

    def passes(self, source: str) -> list[str]:
        """Serializing would need ptxas, and stripping locations would lose what became of each op."""
        passes = [
            name
            for entry in super().passes(source)
            for name in (_expansion(self.toolchain, entry) if entry.startswith(ALL_IN_ONE) else [entry])
        ]
        end = next((n for n, name in enumerate(passes) if name.startswith("gpu-module-to-binary")), None)
        return [name for name in passes[:end] if "strip-debuginfo" not in name]

    def missing(self) -> str | None:
        if not self.variant.transform:
            return None
        # Any attribute is accepted, but only one that the op declares is printed as a property.
        generic = self.run("mlir-opt", ["--mlir-print-op-generic"], self.variant.transform.encode(), [])
        return None if "<{benefit" in generic.text else "its gpu_to_nvvm patterns take no benefit"

    def check_interface(self, program: Program, converted: Module) -> Failure | None:
        declarations = re.findall(r"llvm\.func @(__nv_\w+)\((.*?)\)(?: -> (\S+))?", converted.body)
        for name, arguments, result in declarations:
            declared, real = f"({arguments}) -> {result}", self._libdevice_signatures.get(name)
            if real is None:
                message = f"libdevice has no function {name}"
                return Failure(
                    "invalid-output", "interface", message, "calls a function that libdevice lacks"
                )
            if declared != real:
                message = f"{name} is declared as {declared}, but libdevice defines {real}"
                return Failure(
                    "invalid-output", "interface", message, "a call's signature is not libdevice's"
                )
        return None

    def build(self, items: Sequence[Item]) -> Built:
        llvm_ir = self.translate(items)
        source = llvm_ir.encode()
        try:
            if "@__nv_" in llvm_ir:
                link = ["-", str(libdevice()), "--only-needed", "--internalize", "--suppress-warnings"]
                source = self.stage("llvm-link", link, source, "linked.bc", items)
            flags = [f"-mtriple={TRIPLE}", f"-mcpu={self.target.architecture}", self._llc_level]
            ptx = self.stage("llc", flags, source, "kernel.ptx", items)
        except Stopped as stopped:
            return Built(self.binary(b"", llvm_ir), stopped.failure, stopped.suspect)
        if missing := re.search(rb"^\.extern \.func .*?(?!vprintf)\b(\w+)\s*$", ptx, re.MULTILINE):
            why = f"the PTX calls {missing[1].decode()}, which nothing defines"
            return Built(self.binary(b"", llvm_ir), unsupported("llc", why))
        return Built(self.binary(ptx, llvm_ir))

    @property
    def _llc_level(self) -> str:
        return "-O0" if self.target.device == "host" else "-O2"

    @cached_property
    def _libdevice_signatures(self) -> dict[str, str]:
        return _read_signatures(self.toolchain)


@cache
def _read_signatures(toolchain: Toolchain) -> dict[str, str]:
    """Each libdevice function's type, spelled as in MLIR."""
    ran = run_tool([*toolchain.command("opt"), "-S", str(libdevice())], b"", 60 + hang_seconds())
    if not ran.ok:
        raise CannotTest(f"opt cannot read {libdevice()}: {ran.stderr.strip()}. Reinstall nvidia-nvvm.")

    def spell(llvm: str) -> str:
        return _LLVM_TYPES.get(llvm.split()[0], llvm.split()[0])

    definitions = re.findall(r"^define .*?(\S+) @(__nv_\w+)\((.*?)\)", ran.text, re.MULTILINE)
    return {
        name: f"({', '.join(spell(part) for part in arguments.split(',') if part)}) -> {spell(result)}"
        for result, name, arguments in definitions
    }


@cache
def _expansion(toolchain: Toolchain, entry: str) -> list[str]:
    """The passes that a registered pipeline stands for. If it does not parse, running it will say why."""
    flags = ["--dump-pass-pipeline", f"--pass-pipeline=builtin.module({entry})"]
    dump = run_tool([*toolchain.command("mlir-opt"), *flags], b"", 60 + hang_seconds())
    if not dump.ok:
        return [entry]
    # An option that is dumped with no value does not parse again.
    return split_passes(re.sub(r"[\w-]+=(?=[ }])", "", dump.stderr[dump.stderr.index("builtin.module(") :]))
