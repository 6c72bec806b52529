"""The `vulkan` package, imported on first use: importing it loads the system's Vulkan loader."""

import importlib
from typing import Any

from ..model import CannotTest


class _Vulkan:
    def __getattr__(self, name: str) -> Any:
        try:
            value = getattr(importlib.import_module("vulkan"), name)
        except OSError as error:
            raise CannotTest("there is no Vulkan loader. Install the system's libvulkan1 package.") from error
        setattr(self, name, value)
        return value


vk = _Vulkan()
