"""What a Vulkan device can do, and how to open it with all of that switched on."""

import functools
import itertools
from typing import Any

from ..model import MatrixShape, Target
from .api import vk
from .shader import Limits

# The structures that hold features, each with the version or extension that brings it.
_FEATURE_STRUCTURES: dict[str, tuple[int, int] | str] = {
    "VkPhysicalDeviceVulkan11Features": (1, 2),
    "VkPhysicalDeviceVulkan12Features": (1, 2),
    "VkPhysicalDeviceVulkan13Features": (1, 3),
    "VkPhysicalDeviceShaderAtomicFloatFeaturesEXT": "VK_EXT_shader_atomic_float",
    "VkPhysicalDeviceShaderAtomicFloat2FeaturesEXT": "VK_EXT_shader_atomic_float2",
    "VkPhysicalDeviceCooperativeMatrixFeaturesKHR": "VK_KHR_cooperative_matrix",
}

# The features that get enabled, and the SPIR-V capabilities and extensions that each allows.
# Robust buffer access is not among them: it would hide stray stores.
_FEATURES = {
    "shaderFloat16": "Float16",
    "shaderFloat64": "Float64",
    "shaderInt8": "Int8",
    "shaderInt16": "Int16",
    "shaderInt64": "Int64",
    "storageBuffer8BitAccess": "StorageBuffer8BitAccess SPV_KHR_8bit_storage",
    "storageBuffer16BitAccess": "StorageBuffer16BitAccess SPV_KHR_16bit_storage",
    "variablePointers": "VariablePointers SPV_KHR_variable_pointers",
    "variablePointersStorageBuffer": "VariablePointersStorageBuffer SPV_KHR_variable_pointers",
    "shaderBufferInt64Atomics": "Int64Atomics",
    "shaderBufferFloat32AtomicAdd": "AtomicFloat32AddEXT SPV_EXT_shader_atomic_float_add",
    "shaderBufferFloat64AtomicAdd": "AtomicFloat64AddEXT SPV_EXT_shader_atomic_float_add",
    "shaderBufferFloat32AtomicMinMax": "AtomicFloat32MinMaxEXT SPV_EXT_shader_atomic_float_min_max",
    "shaderIntegerDotProduct": "DotProduct DotProductInputAll DotProductInput4x8Bit "
    "DotProductInput4x8BitPacked SPV_KHR_integer_dot_product",
    "vulkanMemoryModel": "VulkanMemoryModel SPV_KHR_vulkan_memory_model",
    "vulkanMemoryModelDeviceScope": "VulkanMemoryModelDeviceScope",
    "cooperativeMatrix": "CooperativeMatrixKHR SPV_KHR_cooperative_matrix",
    "shaderSharedInt64Atomics": "",
    "shaderSharedFloat32AtomicAdd": "",
    "shaderSharedFloat64AtomicAdd": "",
    "shaderSharedFloat32AtomicMinMax": "",
    "shaderSubgroupExtendedTypes": "",
    "scalarBlockLayout": "",  # MLIR packs vectors of three lanes
    "subgroupSizeControl": "",
    "computeFullSubgroups": "",
    "maintenance4": "",
}
# The features that it takes to compute with an element type and to store it.
_ELEMENTS = {
    "f16": {"shaderFloat16", "storageBuffer16BitAccess"},
    "f64": {"shaderFloat64"},
    "i8": {"shaderInt8", "storageBuffer8BitAccess"},
    "i16": {"shaderInt16", "storageBuffer16BitAccess"},
    "i64": {"shaderInt64"},
}
# lavapipe's compile time grows faster than its input, so past this many kernels a second shader is cheaper.
# A GPU's driver gets them one by one, since NVIDIA's miscompiles some only when they are joined.
_MOST_JOINED = 16
# In the order of VkSubgroupFeatureFlagBits.
_SUBGROUP_KINDS = ("", "Vote", "Arithmetic", "Ballot", "Shuffle", "ShuffleRelative", "Clustered", "Quad")
# By VkComponentTypeKHR. MLIR's signless integers become unsigned ones.
_COMPONENTS = {0: "f16", 1: "f32", 2: "f64", 7: "i8", 8: "i16", 9: "i32"}


@functools.cache
def _instance() -> Any:
    application = vk.VkApplicationInfo(pApplicationName="gpudiff", apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
    return vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)


def adapters() -> list["Adapter"]:
    try:
        handles = vk.vkEnumeratePhysicalDevices(_instance())
    except vk.VkError:  # how the loader says that it found no driver
        return []
    return [Adapter(handle) for handle in handles if _version(handle) >= (1, 2)]


def vulkan_devices() -> list[Target]:
    return [adapter.target(f"vulkan:{index}") for index, adapter in enumerate(adapters())]


def _version(handle: Any) -> tuple[int, int]:
    version = vk.vkGetPhysicalDeviceProperties(handle).apiVersion
    return vk.VK_VERSION_MAJOR(version), vk.VK_VERSION_MINOR(version)


def _chain(structures: list[Any]) -> Any:
    for structure, following in itertools.pairwise(structures):
        structure.pNext = vk.ffi.addressof(following)
    return vk.ffi.addressof(structures[0])


class Adapter:
    """A physical device of Vulkan 1.2 or later."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self._version = _version(handle)
        offered = {one.extensionName for one in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
        sources = {
            name: source
            for name, source in _FEATURE_STRUCTURES.items()
            if (source in offered if isinstance(source, str) else source <= self._version)
        }
        self._extensions = [source for source in sources.values() if isinstance(source, str)]
        self._structures = [vk.VkPhysicalDeviceFeatures2(), *(getattr(vk, name)() for name in sources)]
        vk.lib.vkGetPhysicalDeviceFeatures2(handle, _chain(self._structures))
        self.features: set[str] = set()
        for structure in (self._structures[0].features, *self._structures[1:]):
            for name in set(dir(structure)) - {"sType", "pNext"}:
                if name in _FEATURES and getattr(structure, name):
                    self.features.add(name)
                else:
                    setattr(structure, name, 0)

        self._properties = [vk.VkPhysicalDeviceProperties2()]
        self._properties += [
            getattr(vk, f"VkPhysicalDeviceVulkan1{minor}Properties")() for minor in (1, 2, 3)
        ]
        vk.lib.vkGetPhysicalDeviceProperties2(handle, _chain(self._properties[: 1 + self._version[1]]))
        core, v11, v12, v13 = self._properties
        limits, on_cpu = core.properties.limits, core.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.limits = Limits(
            min(limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers),
            limits.maxComputeSharedMemorySize,
            tuple(limits.maxComputeWorkGroupSize),
            limits.maxComputeWorkGroupInvocations,
            tuple(limits.maxComputeWorkGroupCount),
            kernels=_MOST_JOINED if on_cpu else 1,
            spreads=on_cpu,
        )
        self.largest_binding: int = limits.maxStorageBufferRange
        self.subgroup_size: int = v11.subgroupSize
        self.subgroup_size_varies = "subgroupSizeControl" in self.features and (
            v13.minSubgroupSize != v13.maxSubgroupSize
        )
        self.preserved = [n for n in (16, 32, 64) if getattr(v12, f"shaderSignedZeroInfNanPreserveFloat{n}")]

    def target(self, device_id: str) -> Target:
        core, v11, v12, _ = self._properties
        name, driver = (vk.ffi.string(text).decode() for text in (core.properties.deviceName, v12.driverInfo))
        allowed = {"Shader", "SPV_KHR_storage_buffer_storage_class", "SPV_KHR_no_integer_wrap_decoration"}
        allowed.update(word for feature in self.features for word in _FEATURES[feature].split())
        operations = v11.subgroupSupportedOperations
        allowed.update(
            f"GroupNonUniform{kind}" for bit, kind in enumerate(_SUBGROUP_KINDS) if operations >> bit & 1
        )
        return Target(
            "vulkan",
            device_id,
            f"{name}, {driver}",
            frozenset(element for element, needs in _ELEMENTS.items() if needs <= self.features),
            self.subgroup_size,
            flushes=frozenset({"f16", "f32", "f64"}),  # any device may, unless DenormPreserve is asked for
            preserves=frozenset(f"f{width}" for width in self.preserved),
            capabilities=tuple(sorted(word for word in allowed if not word.startswith("SPV_"))),
            extensions=tuple(sorted(word for word in allowed if word.startswith("SPV_"))),
            matrices=self._matrices() if "cooperativeMatrix" in self.features else (),
            architecture="1.6" if self._version >= (1, 3) else "1.5",
        )

    def open(self) -> tuple[Any, int]:
        """A logical device with one compute queue, and that queue's family."""
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(self.handle)
        family = next(n for n, one in enumerate(families) if one.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])
        request = vk.VkDeviceCreateInfo(
            pNext=_chain(self._structures),
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=self._extensions,
        )
        return vk.vkCreateDevice(self.handle, request, None), family

    def _matrices(self) -> tuple[MatrixShape, ...]:
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        query = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(_instance(), name.encode()))
        count = vk.ffi.new("uint32_t*")
        query(self.handle, count, vk.ffi.NULL)
        blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
        offers = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0])
        query(self.handle, count, offers)
        shapes = (
            MatrixShape(one.MSize, one.NSize, one.KSize, _COMPONENTS[one.AType], _COMPONENTS[one.CType])
            for one in offers
            if one.scope == vk.VK_SCOPE_SUBGROUP_KHR
            and not one.saturatingAccumulation
            and (one.AType, one.CType) == (one.BType, one.ResultType)
            and {one.AType, one.CType} <= _COMPONENTS.keys()
        )
        return tuple(dict.fromkeys(shapes))
