"""OpenCL: `convert-gpu-to-llvm-spv`, then LLVM's SPIR-V backend."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..failures import unsupported
from ..llvm_lowering import CLEAN_UP, DIVISION_HELPER, VECTOR_HELPER, VIEW_HELPERS, LlvmLowering, signature
from ..mlir_text import Module
from ..model import Binary, Failure, Program
from ..stages import Built, Item, Variant, helpers_for, with_kernel_attribute
from ..validation import validated

SPIRV_VERSION = "1.4"  # the newest that PoCL takes
MAX_PARAMETERS = 255  # a limit of SPIR-V itself
GLOBAL_SPACES = ("", "1", "#gpu.address_space<global>")

_INDEX64 = (
    "gpu.module(convert-gpu-to-llvm-spv{use-64bit-index=true})",
    "gpu.module(convert-scf-to-cf)",
    "gpu.module(convert-to-llvm)",
    *CLEAN_UP,
)
# convert-to-llvm has no option for the index width, so each dialect's own pass stands in for it.
_INDEX32 = (
    "gpu.module(convert-gpu-to-llvm-spv{use-64bit-index=false})",
    "convert-scf-to-cf",
    "convert-math-to-llvm",
    *(f"convert-{dialect}-to-llvm{{index-bitwidth=32}}" for dialect in ("arith", "index", "func", "cf")),
    "finalize-memref-to-llvm{index-bitwidth=32}",
    "convert-ub-to-llvm{index-bitwidth=32}",
    *CLEAN_UP,
)


class OpenCLLowering(LlvmLowering):
    variants = {  # noqa: RUF012
        "default": Variant("convert-gpu-to-llvm-spv with a 64-bit index, llc -O0", _INDEX64),
        "index32": Variant("a 32-bit index, each dialect converted by its own pass", _INDEX32, 32),
        "O2": Variant("the default passes, then llc -O2", _INDEX64, llc_level="-O2"),
    }
    dialects = frozenset({"llvm"})

    def prepare(self, program: Program) -> str:
        if "gpu.shuffle" not in program.ops:
            return program.text
        size = f"intel_reqd_sub_group_size = {self.target.subgroup_size} : i32"
        return with_kernel_attribute(program.text, size)

    def with_helpers(self, source: str) -> list[str]:
        first, *rest = self.variant.passes
        return [
            *helpers_for(source, VIEW_HELPERS | DIVISION_HELPER),
            first,
            *helpers_for(source, VECTOR_HELPER),
            *rest,
        ]

    def check_interface(self, program: Program, converted: Module) -> Failure | None:
        line = signature(converted, program.name)
        if line.count("%") > MAX_PARAMETERS:
            return unsupported("interface", f"its memref descriptors exceed {MAX_PARAMETERS} parameters")
        spaces = iter(re.findall(r"%[\w.$]+: !llvm\.ptr(?:<(\d+)>)?", line))
        for position, param in enumerate(program.params):
            pointers = [next(spaces, None) for _ in range(param.memref * (1 if self.bare_pointers else 2))]
            if param.space in GLOBAL_SPACES and any(space != "1" for space in pointers):
                message = f"argument {position} does not arrive in address space 1:\n{line.strip()}"
                return Failure(
                    "invalid-output", "interface", message, "a global memref is not in address space 1"
                )
        return None

    def build(self, items: Sequence[Item]) -> Built:
        llvm_ir = self.translate(items)
        # Memref descriptors must go: the backend turns such structs of pointers into invalid SPIR-V.
        simple = self.ir_stage(
            "opt", ["-S", "-passes=instsimplify,dce"], lambda: llvm_ir, "simplified.ll", items
        )
        flags = [f"-mtriple=spirv64v{SPIRV_VERSION}-unknown-unknown", self.variant.llc_level, "-filetype=obj"]
        code = self.stage("llc", flags, simple.encode(), "kernel.spv", items)
        return validated(self, items, self.binary(code, llvm_ir), f"spv{SPIRV_VERSION}")

    def explain(self, items: Sequence[Item], binary: Binary) -> None:
        """Name the OpenCL.std instructions of a kernel in which only one op can have become any."""
        listing = self.run("spirv-dis", ["-"], binary.code, items).text
        functions = dict(re.findall(r"%(\S+) = OpFunction (.*?)OpFunctionEnd", listing, re.DOTALL))
        for item in items:
            used = re.findall(r"OpExtInst \S+ \S+ (\w+)", functions.get(item.program.name, ""))
            conversions = item.result.conversions
            callers = [
                index
                for index, conversion in enumerate(conversions)
                if any(name.startswith("llvm.intr.") for name in conversion.became)
            ]
            if len(callers) == 1:
                only = conversions[callers[0]]
                instructions = (f"OpenCL.std.{name}" for name in dict.fromkeys(used))
                conversions[callers[0]] = replace(only, became=(*only.became, *instructions))
