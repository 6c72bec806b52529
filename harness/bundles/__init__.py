"""Lower here, run there: kernels and their binaries in one file, for a machine that has no toolchain."""
