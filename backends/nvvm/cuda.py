"""Runs PTX on an NVIDIA GPU through the CUDA driver. It needs neither a toolchain nor llvmlite."""

import ctypes
import importlib
from contextlib import ExitStack
from functools import cache
from typing import Any

from ..model import Array, Binary, CannotTest, MatrixShape, Target
from ..runtime import Call, Fault, Refused, Rejected
from .arguments import flatten

# The newest that llc knows in every release. The driver compiles such PTX for later GPUs too.
NEWEST_ARCHITECTURE = 90

# WMMA's shapes, and the first compute capability with each pair of types that `gpu.mma_matrix` can hold.
MATRIX_SIZES = ((16, 16, 16), (32, 8, 16), (8, 32, 16))
MATRIX_TYPES = {("f16", "f16"): 70, ("f16", "f32"): 70, ("i8", "i32"): 72}

# What the driver's errors mean. Any other is the machine's, and says nothing about the kernel.
ERRORS: dict[str, type[Exception]] = {
    "CUDA_ERROR_INVALID_PTX": Rejected,
    "CUDA_ERROR_NO_BINARY_FOR_GPU": Refused,
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": Refused,
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": Refused,
    "CUDA_ERROR_INVALID_VALUE": Refused,  # a grid or block beyond the device's limits
    "CUDA_ERROR_ASSERT": Fault,
    "CUDA_ERROR_HARDWARE_STACK_ERROR": Fault,
    "CUDA_ERROR_ILLEGAL_ADDRESS": Fault,
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": Fault,
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": Fault,
    "CUDA_ERROR_INVALID_PC": Fault,
    "CUDA_ERROR_LAUNCH_FAILED": Fault,
    "CUDA_ERROR_LAUNCH_TIMEOUT": Fault,
    "CUDA_ERROR_MISALIGNED_ADDRESS": Fault,
}


def cuda_devices() -> list[Target]:
    try:
        driver = _driver()
    except CannotTest:
        return []
    return [_target(index) for index in range(_checked(driver.cuDeviceGetCount()))]


class CudaRuntime:
    def __init__(self, index: int) -> None:
        driver = _driver()
        if not 0 <= index < _checked(driver.cuDeviceGetCount()):
            raise CannotTest(f"There is no device cuda:{index}. `gpudiff doctor` lists the devices.")
        self.target = _target(index)
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(index))))
        self._loaded: dict[tuple[bytes, bool], Any] = {}

    def run(self, binary: Binary, calls: list[Call], arena: Array) -> None:
        driver = _driver()
        _checked(driver.cuCtxSetCurrent(self._context))
        module = self._module(binary.code, optimised=not binary.other_way)
        # Releases go unchecked: after a fault they fail too, and would hide it.
        with ExitStack() as releases:
            size = max(arena.nbytes, 1)
            memory = _checked(driver.cuMemAlloc(size))
            releases.callback(driver.cuMemFree, memory)
            _checked(driver.cuMemcpyHtoD(memory, arena.ctypes.data, arena.nbytes))
            for call in calls:
                _launch(module, binary, call, arena, int(memory))
            _checked(driver.cuCtxSynchronize())
            _checked(driver.cuMemcpyDtoH(arena.ctypes.data, memory, arena.nbytes))

    def _module(self, ptx: bytes, optimised: bool) -> Any:
        """The last one stays loaded: compiling takes seconds, and a kernel that fails is run again."""
        if not ptx:
            raise Refused("llc gave no PTX for the kernel")
        if (ptx, optimised) not in self._loaded:
            for module in self._loaded.values():
                _driver().cuModuleUnload(module)
            self._loaded.clear()
            self._loaded[ptx, optimised] = _load(ptx, optimised)
        return self._loaded[ptx, optimised]


@cache
def _driver() -> Any:
    try:
        driver = importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise CannotTest("cuda-bindings is missing. Run `pip install cuda-bindings`.") from error
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise CannotTest("libcuda cannot be loaded. Install NVIDIA's driver.") from error
    if status:
        raise CannotTest(f"CUDA does not start ({status.name}). Check that `nvidia-smi` lists a GPU.")
    return driver


def _checked(returned: tuple[Any, ...], log: str = "") -> Any:
    """The value of a driver call, which comes after its status."""
    status, *values = returned
    if status:
        raise ERRORS.get(status.name, CannotTest)(f"{status.name}\n{log}".strip())
    return values[0] if values else None


def _target(index: int) -> Target:
    driver = _driver()
    device = _checked(driver.cuDeviceGet(index))

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _checked(driver.cuDeviceGetAttribute(key, device))

    name = _checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    capability = 10 * major + minor
    cuda = _checked(driver.cuDriverGetVersion())
    return Target(
        path="nvvm",
        device=f"cuda:{index}",
        description=f"{name}, compute capability {major}.{minor}, CUDA {cuda // 1000}.{cuda % 1000 // 10}",
        elements=frozenset({"f16", "f64", "i8", "i16", "i64"} | ({"bf16"} if capability >= 80 else set())),
        subgroup_size=attribute("WARP_SIZE"),
        matrices=tuple(
            MatrixShape(*size, *types)
            for types, first in MATRIX_TYPES.items()
            for size in MATRIX_SIZES
            if capability >= first
        ),
        architecture=f"sm_{min(capability, NEWEST_ARCHITECTURE)}",
    )


def _load(ptx: bytes, optimised: bool) -> Any:
    driver = _driver()
    log = bytearray(2**14)
    options = {
        driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER: log,
        driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: len(log),
        driver.CUjit_option.CU_JIT_OPTIMIZATION_LEVEL: 4 if optimised else 0,
    }
    returned = driver.cuModuleLoadDataEx(ptx + b"\0", len(options), list(options), list(options.values()))
    return _checked(returned, log.partition(b"\0")[0].decode(errors="replace"))


def _launch(module: Any, binary: Binary, call: Call, arena: Array, memory: int) -> None:
    """The driver reads each argument through a pointer, taking as many low bytes as the kernel wants."""
    driver = _driver()
    arguments = flatten(binary, call)
    numbers = [ctypes.c_int64(memory + number if kind == "pointer" else number) for kind, number in arguments]
    addresses = [
        arena.ctypes.data + start if kind == "scalar" else ctypes.addressof(number)
        for (kind, start), number in zip(arguments, numbers)
    ]
    pointers = (ctypes.c_void_p * len(addresses))(*addresses)
    program = call.program
    kernel = _checked(driver.cuModuleGetFunction(module, program.name.encode()))
    _checked(
        driver.cuLaunchKernel(kernel, *program.grid, *program.block, 0, 0, ctypes.addressof(pointers), 0)
    )
