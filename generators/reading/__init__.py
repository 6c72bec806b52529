"""Users' MLIR files as kernels. The entry point is files.read_kernels."""
