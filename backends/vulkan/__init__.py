"""The SPIR-V path for Vulkan."""
