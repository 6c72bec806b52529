"""Turns a tool's bad ending into a `Failure`: what kind it is, and a symptom that names only the rule."""

import re
import signal

from .model import Failure, FailureKind
from .tools import Ran

MESSAGE_LINES = 24

# A tool saying in so many words that it does not handle something.
_REFUSAL = re.compile(
    r"failed to legalize|unable to legalize|cannot select|unable to translate|unsupported|not supported"
    r"|not (yet )?implemented|unimplemented|unhandled|no libcall available|undefined external symbol"
    r"|missing `LLVMTranslationDialectInterface`|cannot be converted to LLVM IR|do not know how to"
    r"|requires the following SPIR-V extension|allowed (in|by) target environment|target environment allows"
    r"|does not refer to a registered pass|no such option|unable to get target|failed to (convert|apply)",
    re.IGNORECASE,
)
_BROKEN_INVARIANT = re.compile(r"Assertion .* failed|UNREACHABLE executed|ERROR: \w+Sanitizer")
_INVALID_IR = re.compile(r"Broken (module|function)|Bad machine code|machine code errors|module is broken")
_COMPLAINT = re.compile(r"(?:error|LLVM ERROR): (?:line \d+: )?(.*)")

NO_WRAP_EXTENSION = "a no-wrap decoration is used without its extension"
NO_SUBGROUP_CAPABILITY = "a subgroup built-in is used without its capability"

# Rules whose breach changes nothing that a driver computes, by the validator's words for them.
_HARMLESS_RULES = {
    r"is not a logical pointer|logical (addressing|pointer)|may not (have|return) a (logical )?pointer": (
        "a pointer is bitcast under logical addressing"
    ),
    r"OpEntryPoint interfaces must be": "an entry point lists what its SPIR-V version forbids",
    r"of Decorate requires one of these capabilities: .*GroupNonUniform": NO_SUBGROUP_CAPABILITY,
    r"requires one of these extensions: SPV_KHR_no_integer_wrap": NO_WRAP_EXTENSION,
    r"the VulkanMemoryModel capability must": "cooperative matrices without the Vulkan memory model",
    r"Memory ?Semantics": "memory semantics that Vulkan forbids",
    r"explicit layout|must not (have|be decorated with) .*(ArrayStride|Offset)": (
        "explicit layout in a storage class that has none"
    ),
}
# Other rules, which the tools word differently for each release, type or op. The first match counts.
_RULES = {
    r"'spirv\.GL\.\w+' op .* must be .*, but got '(vector<\d+x)?f64": "a GLSL instruction gets a double",
    r"'spirv\..* must be .*integer.*, but got '(vector<\d+x)?i1\b": "an integer instruction gets a boolean",
    r"'spirv\..* must be 8/16/32/64-bit integer.*, but got '(vector<\d+x)?i": (
        "an integer instruction gets a width that SPIR-V lacks"
    ),
    r"'([\w.]+)' op (operand|result) #\d+ must be": r"\1 gets a type that it does not take",
    r"'spirv\..* failed to verify that all of .* have same type": "an instruction's operands differ in type",
    r"Expected int scalar or vector type as Result|struct member types to be unsigned integer": (
        "an integer instruction has no integer type"
    ),
    r"Illegal number of components \(1\)|must be a vector type|Composite Result Type .* is not a composite": (
        "a one-lane vector is taken for a SPIR-V vector"
    ),
    r"Expected operands to have the same bit width": "an instruction's operands differ in width",
    r"If OpTypeBool is stored": "a boolean is stored in a buffer",
    r"FPRoundingMode|of Decorate requires one of these capabilities: StorageBuffer16": (
        "a rounding decoration that Vulkan does not allow"
    ),
    r"atomics require the (\w+) capability": r"an atomic is used without the \1 capability",
    r"unable to legalize instruction: .*?(G_\w+)": r"cannot legalize \1",
    r"(\w+) requires one of these capabilities": r"\1 is used without its capability",
    r"Building op `([\w.]+)` but it isn't (known|registered)": "builds an op of a dialect that is not loaded",
}
_PARTICULARS = (
    (r"\(in function: .*|, but (got|found|provided).*|[:,] see .*", ""),
    (r"\d+-bit", "N-bit"),
    (r"\[VUID[^\]]*\]|'\d+\[%[^\]]*\]'|<id>|[%@#][\w.$]+|\S*/\S+/\S+|0x[0-9a-f]+", ""),
    (r"'[\w.!]*<[^']*'|!?[\w.]+<.*>|'?\b([su]?i|b?f|s)\d+\b'?|\b\d+\b", ""),
    (r"\s+", " "),
)


def symptom_of(complaint: str) -> str:
    for pattern, symptom in _RULES.items():
        if found := re.search(pattern, complaint):
            return found.expand(symptom)
    for pattern, replacement in _PARTICULARS:
        complaint = re.sub(pattern, replacement, complaint)
    return complaint.strip(" .:,")[:120]


def diagnosed(stage: str, diagnostics: str) -> Failure:
    """For a tool that gave up in an orderly way: either it declined its input, or it found it ill-formed."""
    complaint = _first_complaint(diagnostics)
    kind: FailureKind = "unsupported" if _REFUSAL.search(complaint) else "invalid-output"
    return Failure(kind, stage, _excerpt(diagnostics), symptom_of(complaint))


def failure_of(stage: str, ran: Ran) -> Failure:
    message = _excerpt(ran.stderr)
    if ran.exceeded == "time":
        return Failure("hang", stage, message, "does not finish")
    if ran.exceeded == "memory":
        return Failure("crash", stage, message, "uses memory without bound")
    # LLVM's verifier puts the broken rule first. Under mlir-translate, it says nothing else.
    unverified = stage == "mlir-translate" and ran.status == 1 and message and "error: " not in message
    if unverified or _INVALID_IR.search(ran.stderr):
        return Failure("invalid-output", stage, message, symptom_of(message.partition("\n")[0]))
    if broken := _BROKEN_INVARIANT.search(ran.stderr):
        return Failure("crash", stage, message, symptom_of(broken[0]))
    # LLVM's backends decline an op by a fatal error, which ends in an abort.
    if "LLVM ERROR" in ran.stderr and "LLVM ERROR: out of memory" not in ran.stderr:
        fatal = _first_complaint(ran.stderr[ran.stderr.index("LLVM ERROR") :])
        return Failure(
            "unsupported" if _REFUSAL.search(fatal) else "crash", stage, message, symptom_of(fatal)
        )
    if ran.signal:
        # One wild access ends in SIGSEGV, an abort or an absurd allocation, as the heap happens to lie.
        ending = f"killed by {signal.Signals(ran.signal).name}"
        return Failure("crash", stage, f"{ending}\n{message}".strip(), "killed by a signal")
    if not _COMPLAINT.search(ran.stderr):
        said = message or f"exit status {ran.status} with no diagnostic"
        # A pass may decline in silence. Nothing else may.
        declined = stage in ("pre-passes", "mlir-opt") and ran.status == 1
        return Failure("unsupported" if declined else "crash", stage, said, "fails with no diagnostic")
    return diagnosed(stage, ran.stderr)


def validation_failure(ran: Ran) -> Failure:
    if ran.exceeded or ran.signal:
        return failure_of("spirv-val", ran)
    complaint, message = _first_complaint(ran.stderr), _excerpt(ran.stderr)
    for pattern, symptom in _HARMLESS_RULES.items():
        if re.search(pattern, complaint):
            return Failure("invalid-output", "spirv-val", message, symptom, harmless=True)
    return Failure("invalid-output", "spirv-val", message, symptom_of(complaint))


def unsupported(stage: str, why: str) -> Failure:
    return Failure("unsupported", stage, why, why.partition(": !")[0])


def _first_complaint(diagnostics: str) -> str:
    found = _COMPLAINT.search(diagnostics)
    return found[1] if found else diagnostics.strip().partition("\n")[0]


def _excerpt(stderr: str) -> str:
    """The start of what a tool said, less the frames of its unsymbolized stack."""
    noise = re.compile(r"\s*#?\d+ +\S+ +0x[0-9a-f]+|PLEASE submit|Stack dump without|0\.\s+Program arguments")
    lines = [line[:400] for line in stderr.splitlines() if line.strip() and not noise.match(line)]
    return "\n".join(lines[:MESSAGE_LINES])
