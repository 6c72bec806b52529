"""Machine code for the host: the cached support library, and modules linked against it."""

import hashlib
import itertools
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ..runtime import Refused
from ..toolchain import cache_dir, libdevice
from .retarget import HostModule

SOURCES = Path(__file__).parent
IR_FILES = ("scheduler.ll", "numerics.ll")
GENERATORS = ("exact.py", "jit.py", "ptx.py", "retarget.py", "snippets.py", "workitems.py")


class Jit:
    """Compiles for the baseline processor, and as a rule at level 0, to trust as little of LLVM as it can.

    Newer instructions would also change results: x86's conversion to bf16 flushes subnormals.
    """

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.set_option("gpudiff", "-global-isel=false")  # AArch64's default at -O0, and far less proven
        self._triple = llvm.get_process_triple()
        target = llvm.Target.from_triple(self._triple)
        self._machines = {
            level: target.create_target_machine(opt=level, reloc="pic", codemodel="small") for level in (0, 2)
        }
        self._engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self._serial = itertools.count()
        support = self._support_object()
        # What a kernel may call. The rest of this process, such as libm, is for the code generator alone.
        self.symbols = frozenset(name.decode() for name in re.findall(rb"(?:__nv_|host\.)[\w.]+", support))
        builder = llvm.JITLibraryBuilder().add_object_img(support).add_current_process()
        self._support = builder.export_symbol("host.launch").link(self._engine, "support")
        self.launcher: int = self._support["host.launch"]

    def load(self, text: str, exports: Iterable[str], private: Iterable[str], level: int) -> Any:
        """Maps each of `exports` to its address, and frees the code when it is dropped.

        The `private` functions are renamed: one called `floor` must not catch the code generator's calls.
        """
        builder = llvm.JITLibraryBuilder().add_object_img(self._compile([text], private, level))
        builder.add_jit_library("support").add_current_process()
        for name in exports:
            builder.export_symbol(name)
        try:
            return builder.link(self._engine, f"module{next(self._serial)}")
        except RuntimeError as error:
            raise Refused(f"the host cannot link the module: {error}") from error

    def _compile(self, texts: list[str], private: Iterable[str] = (), level: int = 0) -> bytes:
        machine = self._machines[level]
        # A context of its own, since a context never frees its types and constants.
        with llvm.create_context() as context, llvm.parse_assembly(texts[0], context) as module:
            for text in texts[1:]:
                module.link_in(llvm.parse_assembly(text, context))
            for name in private:
                module.get_function(name).name = f"device.{name}"
            module.triple = self._triple
            module.data_layout = str(machine.target_data)
            module.verify()
            if level:
                builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level))
                builder.getModulePassManager().run(module, builder)
            return machine.emit_object(module)

    def _support_object(self) -> bytes:
        """libdevice, the scheduler and the numerics, compiled once for each version of what shapes them."""
        bitcode = libdevice().read_bytes()
        key = hashlib.sha256(f"{llvmlite.__version__} {self._triple}".encode() + bitcode)
        for name in IR_FILES + GENERATORS:
            key.update((SOURCES / name).read_bytes())
        path = cache_dir() / "host" / f"{key.hexdigest()[:24]}.o"
        if not path.exists():
            fixed = [(SOURCES / name).read_text() for name in IR_FILES]
            code = self._compile([*fixed, _host_libdevice(bitcode)])
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(code)
            Path(draft.name).replace(path)
        return path.read_bytes()


def _host_libdevice(bitcode: bytes) -> str:
    """The functions whose every instruction has a host definition. That covers all that MLIR calls."""
    module = HostModule(str(llvm.parse_bitcode(bitcode)))
    kept: set[str] = set()
    for name in module.own - {"__nv_half2float"}:  # its intrinsic would need a C compiler's runtime
        reached = module.reach([name])
        if all(symbol.startswith("host.") for symbol in module.imports(reached)):
            kept |= reached
    return module.extract(kept).text
