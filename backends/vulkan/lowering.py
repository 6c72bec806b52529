"""Vulkan: MLIR's own SPIR-V conversions and serializer."""

import re
from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache

from ..failures import unsupported
from ..mlir_text import SPLIT_MARKER, Module
from ..model import Binary, Failure, Param, Program
from ..stages import INDEX_CASTS, Built, Item, Lowering, Variant, helpers_for, with_kernel_attribute
from ..toolchain_passes import has_pass
from ..validation import validated

ENVIRONMENTS = {"1.3": "vulkan1.1", "1.4": "vulkan1.1spv1.4", "1.5": "vulkan1.2", "1.6": "vulkan1.3"}

_SERIALIZE = ("--no-implicit-module", "--serialize-spirv")
_FINISH = ("spirv.module(spirv-lower-abi-attrs)", "spirv.module(spirv-update-vce)")
_UNIFIED = "convert-to-spirv{convert-gpu-modules=true nest-in-gpu-module=true}"
_NARROW = re.compile(r"Int8|Int16|Float16|.*(8|16)Bit.*|Storage\w+(8|16)")
_IMPLIED_CAPABILITIES = {"Shader": "Matrix", "GroupNonUniform": "GroupNonUniform"}
_OTHER_MODULE = """\
gpu.module @other attributes {spirv.target_env = #spirv.target_env<
    #spirv.vce<v1.0, [Shader], [SPV_KHR_storage_buffer_storage_class]>, #spirv.resource_limits<>>} {
  gpu.func @other() kernel
      attributes {spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [1, 1, 1]>} {
    gpu.return
  }
}
"""
_NO_WRAP = "SPV_KHR_no_integer_wrap_decoration"
_VCE = re.compile(r"#spirv\.vce<v([\d.]+),\s*\[(.*?)\],\s*\[(.*?)\]>")
_HELPERS = {
    r"vector\.contract": ("convert-vector-to-gpu", "canonicalize"),
    r"memref\.(subview|expand_shape|collapse_shape)": ("fold-memref-alias-ops",),
    r"memref\.(subview|expand_shape|collapse_shape)|affine\.": ("lower-affine", "canonicalize"),
    r"arith\.(ceildiv|floordiv)": ("arith-expand",),
    r"math\.": ("gpu.module(convert-math-to-spirv)",),
}
# What spirv-val is known to object to. It stops at its first objection, so these must not mask the others.
_OBJECTIONABLE = (" to !spirv.ptr", "spirv.Atomic", "CooperativeMatrix", "Workgroup>")
# What it objects to for want of a declaration. To expect that saves searching a batch for it.
_UNDECLARED = re.compile(r"signed_wrap|rounding_mode|Subgroup|IsFinite")


def _variant(description: str, *passes: str, index_width: int = 32) -> Variant:
    return Variant(description, (*(passes or ["convert-gpu-to-spirv"]), *_FINISH), index_width)


class VulkanLowering(Lowering):
    variants = {  # noqa: RUF012
        "default": _variant("convert-gpu-to-spirv with a 32-bit index"),
        "unified": Variant(
            "the unified convert-to-spirv pass on GPU modules",
            (_UNIFIED, *(f"gpu.module({name})" for name in _FINISH)),
            32,
        ),
        "two-targets": _variant("after a gpu.module with a poorer target environment in the same file"),
        "emulate-narrow": _variant("a target without 8- and 16-bit types, which are then emulated"),
        "wrap-flags": _variant("a target that takes overflow flags, which are otherwise dropped"),
        "index64": _variant("a 64-bit index", "convert-gpu-to-spirv{use-64bit-index=true}", index_width=64),
        "canonicalize": _variant(
            "canonicalization of the SPIR-V ops", "convert-gpu-to-spirv", "spirv.module(canonicalize)"
        ),
    }
    module_op = "spirv.module"
    dialects = frozenset({"spirv"})
    search_size = 64

    @property
    def emulated(self) -> frozenset[str]:
        return frozenset({"i8", "i16"} if self.recipe.variant == "emulate-narrow" else ())

    def refusal(self, program: Program) -> Failure | None:
        if program.target_env and "Shader" not in _requirements(program.target_env)[1]:
            return unsupported(
                "interface", "the module's target environment is not Vulkan's: it lacks Shader"
            )
        return None

    def prepare(self, program: Program) -> str:
        size = ", ".join(map(str, program.block))
        abi = f"spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [{size}]>"
        return with_kernel_attribute(program.text, abi)

    def wrap(self, program: Program) -> tuple[str, str]:
        environment = f"spirv.target_env = {self._environment(program)}"
        if self.recipe.variant == "two-targets":
            outer = f"module attributes {{gpu.container_module}} {{\n{_OTHER_MODULE}"
            return f"{outer}gpu.module @kernels attributes {{{environment}}} {{\n", "}\n}\n"
        return (
            f"module attributes {{gpu.container_module, {environment}}} {{\ngpu.module @kernels {{\n",
            "}\n}\n",
        )

    def with_helpers(self, source: str) -> list[str]:
        helpers = helpers_for(source, _HELPERS)
        first, *rest = self.variant.passes
        if first == _UNIFIED:
            renamed = "test-" if has_pass(self.toolchain, "test-convert-to-spirv") else ""
            return [*helpers, renamed + first, *rest]
        wide = "{use-64bit-index=true}" if self.index_width == 64 else ""
        early = helpers_for(
            source,
            {
                # This pass knows only a 32-bit index, and would cut a wider one short.
                r"func\.": () if wide else ("gpu.module(convert-func-to-spirv)",),
                r"index\.": (f"gpu.module(convert-index-to-spirv{wide})",),
            },
        )
        early += ["gpu.module(reconcile-unrealized-casts)", INDEX_CASTS] if early else []
        return [*early, *helpers, first, *rest]

    def check_interface(self, program: Program, converted: Module) -> Failure | None:
        body = converted.body
        if f'spirv.EntryPoint "GLCompute" @{program.name}' not in body:
            return unsupported(
                "mlir-opt", "the kernel is no entry point, which spirv-lower-abi-attrs would make it"
            )
        variables = re.findall(
            r"spirv\.GlobalVariable @\S+ bind\(0, (\d+)\).* : (.*, (\w+)>)$", body, re.MULTILINE
        )
        for binding, pointer, storage in variables:
            param = program.params[int(binding)]
            if param.space in ("", "0", "#gpu.address_space<global>") and storage != "StorageBuffer":
                message = f"argument {binding} is {pointer}"
                return Failure(
                    "invalid-output", "interface", message, "an argument is not in a storage buffer"
                )
            if not _same_layout(param, pointer):
                return unsupported("interface", f"{param.element} is stored as another type: {pointer}")
        if beyond := set(_requirements(converted.header)[1]) - _capabilities(self._environment(program)):
            message = f"the module requires {', '.join(sorted(beyond))}, which its target does not have"
            return Failure("invalid-output", "interface", message, "a capability beyond the target's")
        return None

    def binary_size(self) -> int:
        return self.search_size

    def binary_key(self, item: Item) -> Hashable:
        header = item.converted.header
        body = item.converted.body
        objectionable = any(text in body for text in _OBJECTIONABLE)
        if self.isolate:  # no neighbour may declare what this program forgot
            return item if objectionable or _UNDECLARED.search(body) else header
        return _VCE.sub("", header), _requirements(header)[0] > "1.3", objectionable

    def look_ahead(self, batches: Sequence[tuple[Item, ...]]) -> None:
        """Starting mlir-translate costs as much as serializing a whole batch, so one run serves all."""
        batches = [batch for batch in batches if batch not in self._serialized]
        if len(batches) < 2:
            return
        marker = f"{SPLIT_MARKER}\n"
        source = marker.join(map(_combine, batches)).encode()
        flags = [*_SERIALIZE, "--split-input-file", f"--output-split-marker={SPLIT_MARKER}"]
        flags.append("--mlir-disable-threading")
        ran = self.run("mlir-translate", flags, source, [item for batch in batches for item in batch])
        codes = ran.stdout.split(marker.encode())
        if ran.ok and len(codes) == len(batches):
            self._serialized.update(zip(batches, codes))

    @cached_property
    def _serialized(self) -> dict[tuple[Item, ...], bytes]:
        return {}

    def build(self, items: Sequence[Item]) -> Built:
        code = self._serialized.get(tuple(items))
        if code is None:
            code = self.stage("mlir-translate", _SERIALIZE, _combine(items).encode(), "kernel.spv", items)
        environment = ENVIRONMENTS.get(self.target.architecture, "vulkan1.0")
        return validated(self, items, Binary(code, index_width=self.index_width), environment)

    def _environment(self, program: Program) -> str:
        matrices = "vector.contract" in program.ops or "gpu.subgroup_mma" in program.text
        return program.target_env or self._own_environments[matrices]

    @cached_property
    def _own_environments(self) -> list[str]:
        """For a kernel without matrices, and for one with."""
        target = self.target
        narrow = self.recipe.variant == "emulate-narrow"
        capabilities = [name for name in target.capabilities if not (narrow and _NARROW.fullmatch(name))]
        limits = (
            f"subgroup_size = {target.subgroup_size}, max_compute_workgroup_invocations = 1024, "
            "max_compute_workgroup_size = [1024, 1024, 64]"
        )
        # From 1.4 on, spirv-lower-abi-attrs writes entry points that are invalid in the lower version
        # that spirv-update-vce then picks. So ask for more than 1.3 only where an op needs it.
        versions = (min(target.architecture, "1.3"), target.architecture)
        wraps = self.recipe.variant == "wrap-flags"
        extensions = [name for name in target.extensions if wraps or name != _NO_WRAP]
        return [
            f"#spirv.target_env<{_vce(version, capabilities, extensions)}, #spirv.resource_limits<{limits}>>"
            for version in versions
        ]


def _vce(version: str, capabilities: Sequence[str], extensions: Sequence[str]) -> str:
    return f"#spirv.vce<v{version}, [{', '.join(capabilities)}], [{', '.join(extensions)}]>"


@lru_cache(maxsize=256)
def _requirements(text: str) -> tuple[str, list[str], list[str]]:
    found = _VCE.search(text)
    return (
        (found[1], re.findall(r"\w+", found[2]), re.findall(r"\w+", found[3])) if found else ("1.0", [], [])
    )


@lru_cache(maxsize=16)
def _capabilities(environment: str) -> set[str]:
    """Those that it lists or implies."""
    _, listed, _ = _requirements(environment)
    implied = (
        base for name in listed for start, base in _IMPLIED_CAPABILITIES.items() if name.startswith(start)
    )
    return {*listed, *implied}


@lru_cache(maxsize=1024)
def _same_layout(param: Param, pointer: str) -> bool:
    """Emulation keeps narrow scalar integers packed in words. Nothing else may change its type."""
    stored = re.findall(r"[\s(<x](b?f\d+|i\d+)\b", pointer)[-1:]
    narrow = not param.lanes and re.fullmatch(r"i([12]?\d|3[01])", param.element)
    return bool(narrow) or param.element == "index" or stored == [param.element]


def _combine(items: Sequence[Item]) -> str:
    """The programs as one module that requires what any of them does."""
    headers = list(dict.fromkeys(item.converted.header for item in items))
    versions, capabilities, extensions = zip(*map(_requirements, headers))
    united = [
        list(dict.fromkeys(name for names in lists for name in names)) for lists in (capabilities, extensions)
    ]
    header = _VCE.sub(_vce(max(versions), *united), headers[0])
    # Each run of the conversion numbers its workgroup variables from zero.
    members = dict.fromkeys(
        member.replace("@__workgroup_mem__", f"@{item.program.name}__workgroup_mem__")
        if len(items) > 1
        else member
        for item in items
        for member in item.converted.members
    )
    return f"{header}\n{''.join(members)}}}\n"
