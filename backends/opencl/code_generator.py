"""Turns off the optimisations of PoCL's code generator, which `-cl-opt-disable` does not reach.

They take a third of its time, and each kernel runs once. PoCL has no setting for them, but its LLVM does.
"""

import ctypes

import psutil

_DISABLED = (
    "cgp", "constant-hoisting", "mergeicmps", "lsr", "peephole", "copyprop", "machine-cse", "machine-dce",
    "machine-licm", "machine-sink", "postra-machine-licm", "postra-machine-sink", "post-ra", "branch-fold",
    "tail-duplicate", "early-taildup", "block-placement",
)  # fmt: skip
_AS_AT_O0 = ("-fast-isel", "-optimize-regalloc=false", "-regalloc=fast")
_OPTIONS = (*_AS_AT_O0, *(f"-disable-{name}" for name in _DISABLED))


def spare_optimisations() -> None:
    """PoCL must be loaded."""
    words = [word.encode() for word in ("pocl", *_OPTIONS)]
    for mapped in psutil.Process().memory_maps():
        if "/libLLVM" in mapped.path and "SPIRV" not in mapped.path:
            parse = ctypes.CDLL(mapped.path).LLVMParseCommandLineOptions
            parse(len(words), (ctypes.c_char_p * len(words))(*words), b"")
