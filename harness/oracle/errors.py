"""Why a kernel has no verdict. None of these is the compiler's fault."""

from ...generators.ir import Op


class NotJudged(Exception):
    def __init__(self, op: Op | None, message: str) -> None:
        super().__init__(op, message)
        self.op = op
        self.message = message

    def __str__(self) -> str:
        if self.op is None:
            return self.message
        line = f" at line {self.op.line}" if self.op.line else ""
        return f"{self.op.name}{line}: {self.message}"


class UndefinedBehaviour(NotJudged):
    """The kernel has no meaning on these inputs."""


class UnknownOp(NotJudged):
    """The reference does not know an op, a type or an attribute."""


class Undecidable(NotJudged):
    """What the kernel does depends on a choice that the target is free to make."""


class LimitExceeded(NotJudged):
    """Evaluating the kernel would take too long, or too much memory."""
