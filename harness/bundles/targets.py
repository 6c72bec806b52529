"""The device that a bundle is lowered for, and whether another one keeps that promise."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ...backends.devices import Device, paths_of
from ...backends.drivers import DRIVERS
from ...backends.model import BadRequest, CannotTest, MatrixShape, Target
from ...backends.nvvm.cuda import MATRIX_SIZES, MATRIX_TYPES
from ...reports.folder import load_model
from ...reports.model import FORMAT, Format

FLOATS = frozenset({"f16", "f32", "f64"})
SUBGROUP_KINDS = ("", "Arithmetic", "Ballot", "Clustered", "Quad", "Shuffle", "ShuffleRelative", "Vote")

# As an H100 reports itself under driver 580.
NVIDIA_VULKAN = Target(
    "vulkan",
    "nvidia",
    "an NVIDIA GPU under Vulkan 1.3",
    frozenset({"f16", "f64", "i8", "i16", "i64"}),
    subgroup_size=32,
    flushes=FLOATS,
    preserves=FLOATS,
    capabilities=(
        "Shader", "Float16", "Float64", "Int8", "Int16", "Int64", "Int64Atomics", "AtomicFloat32AddEXT",
        "AtomicFloat64AddEXT", "StorageBuffer8BitAccess", "StorageBuffer16BitAccess", "VariablePointers",
        "VariablePointersStorageBuffer", "VulkanMemoryModel", "VulkanMemoryModelDeviceScope", "DotProduct",
        "DotProductInput4x8Bit", "DotProductInput4x8BitPacked", "DotProductInputAll", "CooperativeMatrixKHR",
        *(f"GroupNonUniform{kind}" for kind in SUBGROUP_KINDS),
    ),
    extensions=(
        "SPV_EXT_shader_atomic_float_add", "SPV_KHR_8bit_storage", "SPV_KHR_16bit_storage",
        "SPV_KHR_cooperative_matrix", "SPV_KHR_integer_dot_product", "SPV_KHR_no_integer_wrap_decoration",
        "SPV_KHR_storage_buffer_storage_class", "SPV_KHR_variable_pointers", "SPV_KHR_vulkan_memory_model",
    ),
    matrices=tuple(
        MatrixShape(16, n, k, "f16", accumulator)
        for accumulator in ("f16", "f32")
        for n, k in ((16, 16), (8, 16), (8, 8))
    ),
    architecture="1.6",
)  # fmt: skip
BUILT_IN = {"nvidia-vulkan": NVIDIA_VULKAN} | {
    architecture: Target(
        "nvvm",
        "cuda",
        f"a CUDA GPU of {architecture} or later",
        NVIDIA_VULKAN.elements | {"bf16"},
        subgroup_size=32,
        matrices=tuple(MatrixShape(*size, *types) for types in MATRIX_TYPES for size in MATRIX_SIZES),
        architecture=architecture,
    )
    for architecture in ("sm_80", "sm_90")
}


class TargetFile(BaseModel):
    """What `gpudiff bundle target` prints."""

    format: Format = FORMAT
    targets: list[Target]


def local_targets(device_id: str) -> list[Target]:
    targets: list[Target] = []
    for path in paths_of(device_id):
        with Device(path, device_id) as device:
            targets.append(device.target)
    return targets


def machine_targets(device_ids: Sequence[str]) -> list[Target]:
    """The named devices, or else the first of each path among the machine's own."""
    targets: list[Target] = []
    for device_id in device_ids:
        if not (found := local_targets(device_id)):
            raise CannotTest(f"no device matches --device {device_id!r}. Install its driver.")
        targets += found
    for drivers in () if device_ids else DRIVERS.values():
        with suppress(CannotTest):
            targets += local_targets(drivers.family)
    if not targets:
        raise CannotTest(
            "this machine has no device of its own. Install a driver, or name one with --device."
        )
    return targets


def stated_targets(name: str) -> list[Target]:
    """What one `--target` stands for."""
    if name in BUILT_IN:
        return [BUILT_IN[name]]
    if name.endswith(".json") or Path(name).is_file():
        return load_model(TargetFile, Path(name), "", "a file that `gpudiff bundle target` printed").targets
    if targets := local_targets(name):
        return targets
    raise BadRequest(
        f"--target {name!r} is unknown. Give one of {', '.join(BUILT_IN)}, a device that `gpudiff doctor` "
        "lists, or a file that `gpudiff bundle target` printed."
    )


def shortfalls(promised: Target, real: Target) -> list[str]:
    """What binaries for `promised` may use and `real` lacks. Float behaviour is judged by `real` alone."""
    lacks = [
        str(name)
        for field in ("elements", "capabilities", "extensions")
        for name in sorted(set(getattr(promised, field)) - set(getattr(real, field)))
    ]
    lacks += [
        f"{one.m}x{one.n}x{one.k} matrices of {one.operand} into {one.accumulator}"
        for one in promised.matrices
        if one not in real.matrices
    ]
    if promised.subgroup_size != real.subgroup_size:
        lacks.append(f"subgroups of {promised.subgroup_size}")
    if runs_llvm_ir(promised) != runs_llvm_ir(real):
        lacks.append("a way to run LLVM IR" if runs_llvm_ir(promised) else "a way to run GPU code")
    elif (len(promised.architecture), promised.architecture) > (len(real.architecture), real.architecture):
        lacks.append(promised.architecture if real.path == "nvvm" else f"SPIR-V {promised.architecture}")
    return lacks


def runs_llvm_ir(target: Target) -> bool:
    return target.device == "host"
