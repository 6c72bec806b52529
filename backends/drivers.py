"""The drivers of each path: where they come from, and the settings that they run under."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .fetch import Part, fetch, fetch_unless_stand_in
from .supervisor import Driver

SYSTEM_VULKAN_DRIVERS = Path("/usr/share/vulkan/icd.d")
SYSTEM_OPENCL_DRIVERS = Path("/etc/OpenCL/vendors")

_LAVAPIPE = Part(
    "lavapipe",
    ("mesa-lavapipe 26.2.*", "libvulkan-loader"),
    "install the system's mesa-vulkan-drivers and libvulkan1 packages",
)
_POCL = Part(
    "pocl",
    ("pocl-cpu 7.1.*", "binutils"),
    "install the system's pocl-opencl-icd and llvm-spirv-15 packages",
)
_INTEL = Part(
    "intel-opencl", ("intel-opencl-rt",), "choose another --device (this one exists for x86-64 only)"
)

# No disk cache, no optimiser, no threads: each kernel runs once, and the jobs already fill the cores.
_VULKAN_SETTINGS = {
    "MESA_SHADER_CACHE_DISABLE": "true",
    "__GL_SHADER_DISK_CACHE": "0",
    "GALLIVM_PERF": "nopt",
    "LP_NUM_THREADS": "0",
    "VK_LOADER_LAYERS_DISABLE": "~implicit~",
}
_OPENCL_SETTINGS = {
    "PYOPENCL_NO_CACHE": "1",
    "POCL_KERNEL_CACHE": "0",
    "POCL_DEVICES": "basic",
    "POCL_WORK_GROUP_METHOD": "cbs",  # the other methods can abort on barriers in joined kernels
    "POCL_WORK_GROUP_SPECIALIZATION": "0",  # one compilation serves every launch
    "POCL_SIGFPE_HANDLER": "0",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # it forks for each build, and huge pages make that cheap
    "CL_CONFIG_CPU_TBB_NUM_WORKERS": "1",
}
_CUDA_SETTINGS = {"CUDA_CACHE_DISABLE": "1"}

_VULKAN = "vulkan.runtime:VulkanRuntime"
_OPENCL = "opencl.runtime:OpenCLRuntime"


def _search_first(prefix: Path) -> dict[str, str]:
    """Python would otherwise load the system's C++ library first, which may be too old for the driver."""
    folders = {"LD_LIBRARY_PATH": prefix / "lib", "PATH": prefix / "bin"}
    return {
        name: os.pathsep.join(filter(None, (str(folder), os.environ.get(name))))
        for name, folder in folders.items()
    }


def _lavapipe() -> Driver:
    installed = sorted(SYSTEM_VULKAN_DRIVERS.glob("lvp_icd*.json"))
    prefix = fetch_unless_stand_in(_LAVAPIPE, bool(installed))
    manifests = prefix.glob("share/vulkan/icd.d/lvp_icd*.json") if prefix else installed
    choice = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), os.pathsep.join(map(str, manifests)))
    return Driver(
        _VULKAN, (0, "lavapipe"), _VULKAN_SETTINGS | choice | (_search_first(prefix) if prefix else {})
    )


def _pocl() -> Driver:
    installed = SYSTEM_OPENCL_DRIVERS / "pocl.icd"
    prefix = fetch_unless_stand_in(_POCL, installed.exists())
    if prefix:
        # PoCL starts by reading a whole library of built-ins. That for AVX-512 takes half again as long.
        library = {"POCL_KERNELLIB_NAME": "avx2"} if " avx512f " in Path("/proc/cpuinfo").read_text() else {}
        return replace(_fetched_opencl("pocl", prefix, library), forks=True)
    return Driver(_OPENCL, (0, "pocl"), _OPENCL_SETTINGS | {"OCL_ICD_VENDORS": str(installed)})


def _fetched_opencl(name: str, prefix: Path, settings: dict[str, str]) -> Driver:
    choice = settings | {"OCL_ICD_VENDORS": str(prefix / "etc/OpenCL/vendors")}
    return Driver(_OPENCL, (0, name), _OPENCL_SETTINGS | choice | _search_first(prefix))


def intel_at_hand() -> bool:
    """Whether Intel's CPU OpenCL has been fetched already."""
    return _INTEL.stamp.exists()


def _host() -> Driver:
    return Driver("nvvm.host:HostRuntime", forks=True, ours=True)


class PathDrivers(NamedTuple):
    named: dict[str, Callable[[], Driver]]  # the first is the default; the others run only when asked for
    family: str  # the machine's own devices have the ids "family:0", "family:1", …
    lister: str
    opener: str  # takes the number in the id
    settings: dict[str, str]
    witness: str = ""  # a named driver that serves only as a second opinion


DRIVERS = {
    "vulkan": PathDrivers(
        {"lavapipe": _lavapipe, "interpreter": lambda: Driver("vulkan.interpreter:Interpreter")},
        "vulkan",
        "vulkan.adapter:vulkan_devices",
        _VULKAN,
        _VULKAN_SETTINGS,
        witness="interpreter",
    ),
    "opencl": PathDrivers(
        {"pocl": _pocl, "intel": lambda: _fetched_opencl("intel", fetch(_INTEL), {}), "host": _host},
        "opencl",
        "opencl.runtime:opencl_devices",
        _OPENCL,
        _OPENCL_SETTINGS,
        witness="host",
    ),
    "nvvm": PathDrivers(
        {"host": _host}, "cuda", "nvvm.cuda:cuda_devices", "nvvm.cuda:CudaRuntime", _CUDA_SETTINGS
    ),
}
