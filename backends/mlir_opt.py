"""Runs pass pipelines over many programs: several to a module, and several modules to a process."""

import json
import re
import shlex
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from . import mlir_text
from .failures import diagnosed, failure_of, unsupported
from .mlir_text import SPLIT_MARKER, Module
from .model import Conversion, Failure, Step
from .narrowing import Batch, blame_company, grouped, halves
from .stages import SCRIPT_FILE, Item, Lowering
from .tools import Ran

MODULE_SIZE = 32  # one failure loses a module, whose programs are then lowered one by one
PROCESS_SIZE = 256  # modules to a process

_PLAIN = ["--mlir-print-local-scope"]  # no aliases, so that an op's text stands alone
_FAST = ["--mlir-disable-threading", "--mlir-print-op-on-diagnostic=false"]
_SPLIT = ["--split-input-file", f"--output-split-marker={SPLIT_MARKER}"]
# Asking for a reproducer makes mlir-opt go on to the next chunk after a crash.
_SURVIVE = "--mlir-pass-pipeline-crash-reproducer=/dev/null"
# The form in which a reproducer names its pipeline, so that each chunk can have another.
_OWN_PIPELINE = "{-# external_resources: {mlir_reproducer: {pipeline: %s}} #-}\n"
_PASS_FAILED = "Failures have been detected"
_DIAGNOSTIC = re.compile(rf"^{mlir_text.POSITION}: error: ", re.MULTILINE)
# An op, or a piece of an op's syntax, that came with a later release.
_NEWER_SYNTAX = re.compile(
    r"is unknown|unregistered operation|Dialect `\w+' not found|'gpu\.shuffle' op operand #0"
    r"|arith\.trunci .* overflow<|\b(exact|nneg)\b|scf\.for unsigned|cluster\(|upper_bound"
)


class MalformedProgram(Exception):
    """A program does not parse or verify before any pass has run, which is the caller's own error."""


@dataclass
class Outcome:
    """What a pipeline made of one program."""

    module: Module | None = None
    failure: Failure | None = None
    conversions: list[Conversion] = field(default_factory=list)


@dataclass
class _Chunk:
    """What became of one module of the input."""

    items: Batch
    first_lines: list[int]  # where each program starts in the input
    output: str = ""
    stderr: str = ""
    failure: Failure | None = None


@dataclass
class PassRun:
    """A pipeline for each program, as the stage "pre-passes" or "mlir-opt"."""

    lowering: Lowering
    stage: str
    passes: Mapping[Item, tuple[str, ...]]
    converts: bool  # whether the path's own dialect must come out, and not more input for mlir-opt
    verifies: bool = True
    survives: bool = True

    def apply(self) -> dict[Item, Outcome]:
        modules = grouped(self.passes, self._module_key, 1 if self.lowering.isolate else MODULE_SIZE)
        chunks = self._run_all(modules)
        outcomes = {item: outcome for chunk in chunks for item, outcome in self._read(chunk).items()}
        doubtful = [item for chunk in chunks if len(chunk.items) > 1 for item in _doubtful(chunk, outcomes)]
        for chunk in self._run_all([(item,) for item in doubtful]):
            outcomes |= self._read(chunk)
        for chunk in chunks:
            if chunk.failure and not any(outcomes[item].failure for item in chunk.items):
                self._blame_company(chunk.items)
        self._find_refusals(outcomes)
        return outcomes

    def _find_refusals(self, outcomes: dict[Item, Outcome]) -> None:
        """An error that stays with the verifier off is a pass declining its input, however it is worded."""
        failures = {item: outcome.failure for item, outcome in outcomes.items() if outcome.failure}
        invalid = [
            (item,)
            for item, failure in failures.items()
            if failure.kind == "invalid-output" and failure.stage == self.stage
        ]
        for chunk in replace(self, verifies=False)._run_all(invalid):
            (item,) = chunk.items
            if chunk.failure and chunk.failure.symptom == failures[item].symptom:
                outcomes[item].failure = replace(failures[item], kind="unsupported")

    def _module_key(self, item: Item) -> object:
        """A neighbour's dialect would be loaded for all, and hide a pass that forgets to load it."""
        if not item.program.shareable:
            return item
        dialects = frozenset(op.partition(".")[0] for op in mlir_text.op_names(item.source))
        return self.passes[item], dialects, self.lowering.wrap(item.program)

    def _blame_company(self, items: Batch) -> None:
        patient = replace(self, lowering=replace(self.lowering, patient=True))
        if failure := patient._run([items])[0].failure:
            blame_company(items, failure, lambda rest: self._run([rest])[0].failure)

    @property
    def _locates(self) -> bool:
        wanted = self.lowering.always_record_conversions or self.lowering.explains
        return wanted and self.stage == "mlir-opt"

    def _run_all(self, modules: list[Batch]) -> list[_Chunk]:
        """A wrapper script may read or change the pipeline, so it always finds it among its arguments."""
        apart = self.lowering.toolchain.has_wrapper
        processes = grouped(modules, lambda items: apart and self.passes[items[0]], PROCESS_SIZE)
        return [chunk for some in processes for chunk in self._run(some)]

    def _pipeline(self, items: Batch) -> str:
        return f"builtin.module({','.join(self.passes[items[0]])})"

    def _run(self, modules: Sequence[Batch]) -> list[_Chunk]:
        pipeline, *others = {*map(self._pipeline, modules)}
        source, chunks = self._lay_out(modules, with_pipelines=bool(others))
        items = [item for module in modules for item in module]
        arguments = ["--run-reproducer" if others else f"--pass-pipeline={pipeline}", *_PLAIN]
        extra = [*_FAST, *(["--mlir-print-debuginfo"] if self._locates else [])]
        # The input and each pass's output are verified, so the printer need not do it again.
        extra += ["--mlir-print-assume-verified" if self.verifies else "--verify-each=false"]
        extra += [*_SPLIT, *[_SURVIVE] * self.survives] if len(modules) > 1 else []
        ran = self.lowering.run("mlir-opt", [*arguments, *extra], source.encode(), items)
        if self.lowering.trace and self.verifies:
            self._record(items[0], source, arguments, ran)
        if len(modules) == 1:
            chunks[0].output, chunks[0].stderr = ran.text, ran.stderr
            chunks[0].failure = None if ran.ok else self._failure_alone(source, items, ran)
            return chunks
        outputs = ran.text.split(f"{SPLIT_MARKER}\n")
        if ran.signal and self.survives:  # MLIR 20 crashes in printing some pipelines for the reproducer
            return replace(self, survives=False)._run(modules)
        if ran.exceeded or ran.signal or len(outputs) != len(modules):
            return [chunk for half in halves(modules) for chunk in self._run(half)]
        diagnostics = _diagnostics_by_chunk(ran.stderr, source)
        for index, (chunk, output, said) in enumerate(zip(chunks, outputs, diagnostics)):
            errors = [diagnostic for diagnostic in said if _PASS_FAILED not in diagnostic]
            if output.strip():
                chunk.output = output
            elif errors and (
                len(errors) < len(said)
                or _NEWER_SYNTAX.search(errors[0])
                or "failed to legalize" in errors[0]
            ):
                chunk.stderr = "".join(errors)
                chunk.failure = self._diagnosed(chunk.stderr, parsed=len(errors) < len(said))
            else:  # a crash or bad input, of which only a run of its own tells more
                chunks[index] = self._run([chunk.items])[0]
        return chunks

    def _lay_out(self, modules: Sequence[Batch], with_pipelines: bool) -> tuple[str, list[_Chunk]]:
        texts, chunks, line = [], [], 1
        for items in modules:
            body = "".join(item.source for item in items)
            before, after = self.lowering.wrap(items[0].program)
            after += _OWN_PIPELINE % json.dumps(self._pipeline(items)) if with_pipelines else ""
            line += before.count("\n")
            chunks.append(_Chunk(items, []))
            for item in items:
                chunks[-1].first_lines.append(line)
                line += item.source.count("\n")
            line += after.count("\n") + 1
            texts.append(before + body + after)
        return f"{SPLIT_MARKER}\n".join(texts), chunks

    def _failure_alone(self, source: str, items: list[Item], ran: Ran) -> Failure:
        failure = failure_of(self.stage, ran)
        if failure.kind != "invalid-output" or not self.verifies:
            return failure
        parsed = self.lowering.run("mlir-opt", _FAST, source.encode(), items)
        if parsed.ok:
            return failure
        if len(items) > 1 or _NEWER_SYNTAX.search(parsed.stderr):
            return self._diagnosed(parsed.stderr, parsed=False)
        if self.stage == "mlir-opt" and self.lowering.recipe.pre_passes:
            return replace(failure, stage="pre-passes")
        raise MalformedProgram(f"{parsed.stderr}\n{source}")

    def _diagnosed(self, diagnostics: str, parsed: bool) -> Failure:
        failure = diagnosed(self.stage, re.sub(f"{mlir_text.POSITION}: ", "", diagnostics))
        return failure if parsed else replace(failure, kind="unsupported")

    def _read(self, chunk: _Chunk) -> dict[Item, Outcome]:
        if chunk.failure:
            rejected = mlir_text.rejected_by_line(chunk.stderr) if self._locates else {}
            return {
                item: Outcome(None, chunk.failure, mlir_text.conversions(item.source, first_line, rejected))
                for item, first_line in zip(chunk.items, chunk.first_lines)
            }
        lowering = self.lowering
        op = lowering.module_op if self.converts else "gpu.module"
        became = mlir_text.ops_by_line(_converted_text(chunk.output, op)) if self._locates else {}
        output = mlir_text.without_locations(chunk.output) if self._locates else chunk.output
        whole = mlir_text.find_module(output, op)
        parts = whole.parts(item.program.name for item in chunk.items) if whole else {}
        outcomes = {}
        for item, first_line in zip(chunk.items, chunk.first_lines):
            module = parts.get(item.program.name)
            failure = None
            if module is None:
                failure = unsupported(self.stage, f"the passes leave no {op} with the kernel in it")
            elif self.converts:
                failure = lowering.leftover(module) or lowering.check_interface(item.program, module)
            conversions = mlir_text.conversions(item.source, first_line, became)
            kept = None if failure and failure.kind == "unsupported" else module
            outcomes[item] = Outcome(kept, failure, lowering.own_conversions(conversions, self.passes[item]))
        return outcomes

    def _record(self, item: Item, source: str, arguments: list[str], ran: Ran) -> None:
        lowering = self.lowering
        if not item.result.steps:
            item.result.steps.append(Step("input", "", "input.mlir", source))
        command = lowering.shell_command("mlir-opt", arguments)
        if self.converts and lowering.transform:
            command = f"printf %s {shlex.quote(lowering.transform)} > {SCRIPT_FILE} && {command}"
        file = "converted.mlir" if self.converts else f"after-{self.stage}.mlir"
        lowering.record(
            item, self.stage, command, file, mlir_text.without_locations(ran.text) if ran.ok else ""
        )


def _doubtful(chunk: _Chunk, outcomes: dict[Item, Outcome]) -> list[Item]:
    """Declarations and capabilities are the whole module's, so a fault in them may be a neighbour's."""
    failures = ((item, outcomes[item].failure) for item in chunk.items)
    return [item for item, failure in failures if chunk.failure or (failure and failure.stage == "interface")]


def _converted_text(output: str, module_op: str) -> str:
    """The SPIR-V conversions leave a copy of their input after what they made of it."""
    start = max(output.rfind(f" {module_op} "), 0)
    end = output.find(" gpu.func ", start) if module_op == "spirv.module" else -1
    return output[start:] if end < 0 else output[start:end]


def _diagnostics_by_chunk(stderr: str, source: str) -> list[list[str]]:
    markers = [*accumulate(chunk.count("\n") + 1 for chunk in source.split(f"{SPLIT_MARKER}\n"))][:-1]
    chunks: list[list[str]] = [[] for _ in range(len(markers) + 1)]
    found = list(_DIAGNOSTIC.finditer(stderr))
    for start, end in zip(found, [*(match.start() for match in found[1:]), len(stderr)]):
        line = max(mlir_text.line_of(start[1], start[2]), int(start[1] or 0))
        chunks[bisect_right(markers, line)].append(stderr[start.start() : end])
    return chunks
