"""What the two paths through LLVM IR share."""

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property

from .failures import unsupported
from .llvm_text import LlvmText
from .mlir_text import Module
from .model import LARGEST_BATCH, Binary, Failure
from .stages import Item, Lowering

# Most of what the conversions emit only packs memref descriptors and repeats address arithmetic.
# Folding that away, as upstream's own pipelines do, halves the cost of every later stage.
CLEAN_UP = ("gpu.module(reconcile-unrealized-casts)", "gpu.module(canonicalize)", "gpu.module(cse)")

# Helper passes, by the ops that need them, in the order in which they run.
MATRIX_HELPERS = {r"vector\.contract": ("convert-vector-to-gpu", "canonicalize")}
VIEW_HELPERS = {
    r"memref\.(subview|expand_shape|collapse_shape)": (
        "fold-memref-alias-ops",
        "expand-strided-metadata",
    ),
    r"memref\.(subview|expand_shape|collapse_shape)|affine\.": ("lower-affine",),
}
DIVISION_HELPER = {r"arith\.(ceildiv|floordiv)": ("arith-expand",)}
VECTOR_HELPER = {r"vector\.": ("gpu.module(convert-vector-to-llvm)",)}


class LlvmLowering(Lowering):
    module_op = "gpu.module"
    search_size = 24

    def binary_size(self) -> int:
        """A GPU driver takes tens of milliseconds over each kernel of a module, whichever of them is run."""
        on_gpu = self.target.architecture.startswith("sm_") and self.target.device != "host"
        return 64 if on_gpu else LARGEST_BATCH

    def leftover(self, converted: Module) -> Failure | None:
        if "llvm.func @malloc(" in converted.body:
            return unsupported(
                "mlir-opt", "memref.alloc becomes a call of malloc, which a kernel cannot link"
            )
        if failure := super().leftover(converted):
            return failure
        if "#arith." in converted.body and (foreign := re.search(r".*#arith\.\w+<.*", converted.body)):
            # Whether mlir-translate takes it depends on what else the file holds.
            symptom = "an attribute of arith is left on an LLVM op"
            return Failure("invalid-output", "interface", f"{symptom}:\n{foreign[0].strip()}", symptom)
        return None

    def translate(self, items: Sequence[Item]) -> str:
        """The programs as one LLVM module. The declarations that they share are equal to the letter."""

        def source() -> str:
            return "".join(dict.fromkeys(member for item in items for member in item.converted.members))

        flags = ["--mlir-to-llvmir", *["--mlir-disable-threading"] * (not self.trace)]
        return self.ir_stage("mlir-translate", flags, source, "kernel.ll", items)

    def ir_stage(
        self, tool: str, arguments: list[str], source: Callable[[], str], file: str, items: Sequence[Item]
    ) -> str:
        """A stage that treats each function by itself, so that its output serves any part of its batch."""
        for earlier_file, batch, module in self._earlier_ir:
            if earlier_file == file and batch.issuperset(items):
                return module().only(item.program.name for item in items)
        text = self.stage(tool, arguments, source().encode(), file, items).decode()
        self._earlier_ir.append((file, frozenset(items), cache(lambda: LlvmText(text))))
        return text

    @cached_property
    def _earlier_ir(self) -> list[tuple[str, frozenset[Item], Callable[[], LlvmText]]]:
        return []

    def binary(self, code: bytes, llvm_ir: str) -> Binary:
        return Binary(code, llvm_ir, self.index_width, self.bare_pointers)

    @cached_property
    def bare_pointers(self) -> bool:
        text = " ".join([*(self.own_passes or self.variant.passes), self.transform or ""])
        return bool(re.search(r"(?:use|kernel)[-_]bare[-_]ptr[\w-]*+(?!\s*=\s*(false|0))", text))


def signature(converted: Module, name: str) -> str:
    """The line that opens a function."""
    lines = (member.partition("\n")[0] for member in converted.members)
    return next(line for line in lines if f"@{name}(" in line)
