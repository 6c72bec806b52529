"""The LLVM-SPV path for OpenCL."""
