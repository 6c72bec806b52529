"""Runs SPIR-V on a Vulkan device."""

from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np

from ..joining import open_library
from ..model import Array, Binary, CannotTest
from ..runtime import Call, Fault, Refused, extents
from .adapter import adapters
from .api import vk
from .shader import ENTRY_POINT, Shader, shaders

_REQUIRE_FULL_SUBGROUPS = 2  # a VkPipelineShaderStageCreateFlagBits that the vulkan package leaves undefined
# In one submission. The driver holds all their compilations, but a GPU is slow to switch between processes.
_KERNELS_AT_ONCE = 32


class VulkanRuntime:
    def __init__(self, index: int, device_id: str | None = None) -> None:
        device_id = device_id or f"vulkan:{index}"
        found = adapters()
        if index >= len(found):
            raise CannotTest(f"no Vulkan 1.2 driver offers {device_id}. `gpudiff doctor` lists the devices.")
        self._adapter = found[index]
        self.target = self._adapter.target(device_id)
        self._device, family = self._adapter.open()
        self._queue = vk.vkGetDeviceQueue(self._device, family, 0)
        self._pool = vk.vkCreateCommandPool(
            self._device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None
        )
        request = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        self._commands = vk.vkAllocateCommandBuffers(self._device, request)[0]
        self._buffers = ExitStack()
        self._reserve(1 << 20)

    def run(self, binary: Binary, calls: list[Call], arena: Array) -> None:
        compiled = shaders(open_library(binary.code), calls, self._adapter.limits, self._adapter.preserved)
        if arena.size > self._mapped.size:
            self._reserve(arena.size)
        sizes = extents(calls, arena)
        whole = [vk.VkBufferCopy(size=arena.size)]
        self._mapped[: arena.size] = arena
        try:
            while some := list(islice(compiled, max(1, _KERNELS_AT_ONCE // self._adapter.limits.kernels))):
                with ExitStack() as objects:
                    self._submit(some, sizes, objects, whole)
        except vk.VkErrorDeviceLost as error:
            raise Fault("Vulkan lost the device.") from error
        arena[:] = self._mapped[: arena.size]

    def _submit(
        self, some: list[Shader], sizes: dict[int, int], objects: ExitStack, whole: list[Any]
    ) -> None:
        commands = self._commands
        vk.vkResetCommandPool(self._device, self._pool, 0)
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
        vk.vkCmdCopyBuffer(commands, self._staging, self._storage, 1, whole)
        self._barrier()
        for shader in some:
            self._dispatch(shader, sizes, objects)
        self._barrier()
        vk.vkCmdCopyBuffer(commands, self._storage, self._staging, 1, whole)
        self._barrier()
        vk.vkEndCommandBuffer(commands)
        vk.vkQueueSubmit(self._queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], None)
        vk.vkQueueWaitIdle(self._queue)

    def _dispatch(self, shader: Shader, sizes: dict[int, int], objects: ExitStack) -> None:
        commands, compute = self._commands, vk.VK_SHADER_STAGE_COMPUTE_BIT
        bindings = [(n, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, compute) for n in range(len(shader.starts))]
        set_layout = self._create(objects, "DescriptorSetLayout", pBindings=bindings)
        push = vk.VkPushConstantRange(stageFlags=compute, size=8)
        layout = self._create(objects, "PipelineLayout", pSetLayouts=[set_layout], pPushConstantRanges=[push])
        pipeline = self._compile(shader, layout, objects)
        descriptors = self._descriptors(shader, sizes, set_layout, objects)
        point = vk.VK_PIPELINE_BIND_POINT_COMPUTE
        vk.vkCmdBindPipeline(commands, point, pipeline)
        vk.vkCmdBindDescriptorSets(commands, point, layout, 0, 1, [descriptors], 0, None)
        for case, grid in enumerate(shader.grids):
            vk.vkCmdPushConstants(commands, layout, compute, 0, 8, vk.ffi.new("uint32_t[]", [case, 1]))
            vk.vkCmdDispatch(commands, *grid)

    def _create(self, objects: ExitStack, kind: str, **fields: Any) -> Any:
        """A Vulkan object that lives as long as `objects`."""
        handle = getattr(vk, f"vkCreate{kind}")(
            self._device, getattr(vk, f"Vk{kind}CreateInfo")(**fields), None
        )
        objects.callback(getattr(vk, f"vkDestroy{kind}"), self._device, handle, None)
        return handle

    def _compile(self, shader: Shader, layout: Any, objects: ExitStack) -> Any:
        adapter, pinned = self._adapter, {}
        if adapter.subgroup_size_varies:
            size = adapter.subgroup_size
            pinned["pNext"] = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(
                requiredSubgroupSize=size
            )
        if "computeFullSubgroups" in adapter.features and shader.block[0] % adapter.subgroup_size == 0:
            pinned["flags"] = _REQUIRE_FULL_SUBGROUPS
        try:
            module = self._create(objects, "ShaderModule", codeSize=len(shader.code), pCode=shader.code)
            stage = vk.VkPipelineShaderStageCreateInfo(
                stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
                module=module,
                pName=ENTRY_POINT.encode(),
                **pinned,
            )
            request = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
            pipeline = vk.vkCreateComputePipelines(self._device, None, 1, [request], None)[0]
        except vk.VkErrorDeviceLost:
            raise
        except vk.VkError as error:
            raise Refused(f"the driver cannot build the shader: {type(error).__name__}") from error
        objects.callback(vk.vkDestroyPipeline, self._device, pipeline, None)
        return pipeline

    def _descriptors(self, shader: Shader, sizes: dict[int, int], set_layout: Any, objects: ExitStack) -> Any:
        kind = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
        ranges = [(self._storage, start, sizes[start]) for start in shader.starts]
        if any(size > self._adapter.largest_binding for _, _, size in ranges):
            raise Refused("an argument is larger than the device's storage buffers")
        pool = self._create(objects, "DescriptorPool", maxSets=1, pPoolSizes=[(kind, len(ranges) or 1)])
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[set_layout])
        descriptors = vk.vkAllocateDescriptorSets(self._device, request)[0]
        if ranges:  # one write runs on through consecutive bindings
            write = vk.VkWriteDescriptorSet(
                dstSet=descriptors, descriptorCount=len(ranges), descriptorType=kind, pBufferInfo=ranges
            )
            vk.vkUpdateDescriptorSets(self._device, 1, [write], 0, None)
        return descriptors

    def _barrier(self) -> None:
        stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        access = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
        barrier = vk.VkMemoryBarrier(srcAccessMask=access, dstAccessMask=access)
        host = vk.VK_PIPELINE_STAGE_HOST_BIT
        vk.vkCmdPipelineBarrier(self._commands, stages, stages | host, 0, 1, [barrier], 0, None, 0, None)

    def _reserve(self, size: int) -> None:
        """Kernels work in the device's memory, where atomics are sound. The host sees a copy."""
        self._buffers.close()
        visible = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        self._storage, _ = self._buffer(size, 0, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
        self._staging, memory = self._buffer(size, visible, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
        self._mapped = np.frombuffer(vk.vkMapMemory(self._device, memory, 0, size, 0), np.uint8)

    def _buffer(self, size: int, required: int, preferred: int) -> tuple[Any, Any]:
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        buffer = self._create(
            self._buffers, "Buffer", size=size, usage=usage | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        )
        needs = vk.vkGetBufferMemoryRequirements(self._device, buffer)
        offered = vk.vkGetPhysicalDeviceMemoryProperties(self._adapter.handle)
        flags = [offered.memoryTypes[n].propertyFlags for n in range(offered.memoryTypeCount)]
        usable = [
            n for n, has in enumerate(flags) if needs.memoryTypeBits >> n & 1 and has & required == required
        ]
        request = vk.VkMemoryAllocateInfo(
            allocationSize=needs.size, memoryTypeIndex=max(usable, key=lambda n: flags[n] & preferred)
        )
        try:
            memory = vk.vkAllocateMemory(self._device, request, None)
        except vk.VkError as error:
            raise CannotTest("the Vulkan device is out of memory. Use fewer --jobs.") from error
        self._buffers.callback(vk.vkFreeMemory, self._device, memory, None)
        vk.vkBindBufferMemory(self._device, buffer, memory, 0)
        return buffer, memory
