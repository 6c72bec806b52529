"""Turns a GPU's LLVM IR into IR for any CPU. It works on text, since llvmlite cannot edit instructions."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from .exact import outline_floats
from .ptx import ptx_instruction
from .workitems import BUILTINS

NAME = r'[-\w.$]+|"[^"]*"'
SYMBOL = re.compile(f"@({NAME})")
DEFINITION = re.compile(
    rf"^(?:define [^@\n]*@({NAME}).*\n(?:[^}}\n].*\n|\n)*\}}|@({NAME}) = (?!external).*)", re.M
)

# What llc answers for sm_80. To any other question it answers 0.
REFLECTIONS = {"__CUDA_ARCH": 800}

# Address spaces and calling conventions mean nothing on the host. Attributes, metadata and flags only
# give its code generator freedom: on x86, dividing a product that broke its `nsw` can trap.
GPU_ONLY = re.compile(
    r" (?:addrspace\(\d+\)|#\d+|![\w.]+ !\d+"
    r"|(?:ptx_kernel|ptx_device|spir_kernel|spir_func|nsw|nuw"
    r"|fast|nnan|ninf|nsz|arcp|contract|afn|reassoc)(?= ))"
)
ATTACHMENT = re.compile(r", ![\w.]+ !\d+")
DESCRIPTOR_ACCESS = re.compile(
    r"\n  (%\d+) = (?:insertvalue \{ ptr[^}]*\} (\S+), (ptr addrspace\(\d+\)|\w+) ([^ ,]+)"
    r"|extractvalue \{ ptr[^}]*\} (%\d+)), (.*)"
)
ODD_DIVISION = re.compile(
    r"\n  %(\d+) = ([us](?:div|rem) (?:exact )?((?:<\d+ x )?i(?!(?:8|16|32|64)\b)\d+>?) %\d+), ([^%].*)"
)
LANES = r"<\d\d? x i(?:8|16|32|64)>"
VECTOR_OP = re.compile(
    rf"\n  %(\d+) = ((?:add|sub|mul|shl|[al]shr) ({LANES}) .*|(?:[sz]ext|trunc) .* to ({LANES}))"
)
# Any other is left with a 16-bit float that `outline_floats` does not know how to carry.
OWN_INTRINSIC = re.compile(r"llvm\.(masked|(?!.*f16))")
INLINE_PTX = re.compile(r' asm (?:sideeffect )?"([^"]*)", "[^"]*"')


class Extract(NamedTuple):
    """Self-contained IR, but for `imports`. It declares those, and LLVM declares its own intrinsics."""

    text: str
    imports: frozenset[str]


class HostModule:
    """A module's functions and globals, each of which can be taken out with all that it needs."""

    def __init__(self, gpu_ir: str) -> None:
        text = _rewrite(gpu_ir)
        self.types = re.findall(r"^%.* = type .*", text, re.M)
        self.definitions: dict[str, str] = {}
        self.add(text)
        self.own = frozenset(self.definitions)

    def add(self, text: str) -> None:
        """Takes in definitions that are the host's already."""
        self.definitions.update((match[1] or match[2], match[0]) for match in DEFINITION.finditer(text))

    def reach(self, roots: Iterable[str]) -> set[str]:
        """`roots` and every symbol that they use, directly or not. Builtins get their definitions here."""
        reached = set(roots)
        pending = list(reached)
        while pending:
            name = pending.pop()
            if name not in self.definitions and (builtin := _builtin(name)):
                self.definitions[name] = builtin
            used = set(SYMBOL.findall(self.definitions.get(name, ""))) - reached
            reached |= used
            pending += used
        return reached

    def imports(self, reached: set[str]) -> frozenset[str]:
        return frozenset(name for name in reached - self.definitions.keys() if not OWN_INTRINSIC.match(name))

    def extract(self, reached: set[str]) -> Extract:
        imports = self.imports(reached)
        # A call states its own signature, so a declaration need not.
        declarations = [f"declare void @{name}()" for name in sorted(imports)]
        definitions = [self.definitions[name] for name in sorted(reached & self.definitions.keys())]
        return Extract("\n".join([*self.types, *declarations, *definitions]), imports)


def _builtin(name: str) -> str | None:
    snippet = BUILTINS.get(name)
    if snippet is None and name.startswith("nvvm."):
        snippet = ptx_instruction(name.removeprefix("nvvm."))
    return snippet and snippet.define(name)


def _rewrite(text: str) -> str:
    text = "\ndefine ".join(map(_without_descriptors, text.split("\ndefine ")))
    strings = dict(re.findall(rf'^@({NAME}) = .* c"(\w+)\\00"', text, re.M))
    text = re.sub(
        rf"call i32 @__nvvm_reflect\(.*@({NAME}).*",
        lambda match: f"add i32 0, {REFLECTIONS.get(strings[match[1]], 0)}",
        text,
    )
    text = GPU_ONLY.sub("", ATTACHMENT.sub("", text)).replace(" addrspacecast ", " bitcast ")
    text = outline_floats(text).replace("@llvm.nvvm.", "@nvvm.")
    return _part_vector_ops(_hide_odd_divisors(INLINE_PTX.sub(_name_inline_ptx, text)))


def _hide_odd_divisors(text: str) -> str:
    """The host's LLVM makes a multiplication of a division by a constant, wrongly at some odd widths."""
    divisors: list[str] = []

    def load(match: re.Match[str]) -> str:
        result, division, type_, constant = match.groups()
        name = f"divisor.{len(divisors)}"
        divisors.append(f"\n@{name} = internal global {type_} {constant}")
        return f"\n  %{name} = load volatile {type_}, ptr @{name}\n  %{result} = {division}, %{name}"

    return ODD_DIVISION.sub(load, text) + "".join(divisors) + "\n"


def _part_vector_ops(text: str) -> str:
    """Passes integer vectors through memory. x86 fuses their ops even unoptimised, and some wrongly."""

    def through_memory(match: re.Match[str]) -> str:
        result, instruction, type_ = match[1], match[2], match[3] or match[4]
        return (
            f"\n  %made.{result} = {instruction}\n  store volatile {type_} %made.{result}, ptr @lanes.held"
            f"\n  %{result} = load volatile {type_}, ptr @lanes.held"
        )

    return (
        VECTOR_OP.sub(through_memory, text) + "@lanes.held = internal global [1024 x i8] undef, align 1024\n"
    )


def _without_descriptors(function: str) -> str:
    """Hands each field of a memref descriptor straight to its readers, which halves the time to compile.

    A function that also uses a descriptor as a whole stays as it is.
    """
    fields: dict[str, dict[str, tuple[str, str]]] = {}

    def forward(match: re.Match[str]) -> str:
        name, extended, type_, value, read, position = match.groups()
        if extended:
            fields[name] = fields.get(extended, {}) | {position: (type_, value)}
            return ""
        if position not in fields.get(read, {}):
            return match[0]
        type_, value = fields[read][position]
        return f"\n  {name} = bitcast {type_} {value} to {type_}"

    forwarded = DESCRIPTOR_ACCESS.sub(forward, function)
    return function if "{ ptr" in forwarded else forwarded


def _name_inline_ptx(match: re.Match[str]) -> str:
    """One instruction gets its intrinsic's name. Several are named by their opcodes, moves aside."""
    statements = re.sub(r"\\0[9A]|[{}]", " ", match[1]).split(";")
    instructions = [found[1] for line in statements if (found := re.match(r"\s*(?!mov)(\w[\w.]*)", line))]
    if len(instructions) > 1:
        instructions = [instruction.partition(".")[0] for instruction in instructions]
    return f" @nvvm.{'.'.join(instructions)}"
