"""The NVVM and libdevice path."""
