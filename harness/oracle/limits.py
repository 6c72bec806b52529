"""How much the reference takes on before it refuses a kernel."""

from ...generators.ir import Op
from .errors import LimitExceeded

MAX_WORK_ITEMS = 2**22
MAX_ELEMENTS = 2**25  # of one buffer; workgroup and private memory count once for each copy
MAX_TRIPS = 2**16  # of one loop
MAX_CALL_DEPTH = 64
MAX_WORK = 2**31  # executed ops times work-items
OP_OVERHEAD = 1024  # starting an op takes about as long as this many work-items


def within_limit(op: Op | None, amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitExceeded(op, f"needs more than {limit:,} {what}; try a smaller launch or smaller inputs")
