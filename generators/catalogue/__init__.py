"""Every op that gpudiff knows, declared once."""

from .floats import FLOAT_OPS
from .integers import INTEGER_OPS
from .structure import SYNTAX

ELEMENTWISE = {spec.name: spec for spec in INTEGER_OPS + FLOAT_OPS}
OP_NAMES = (*ELEMENTWISE, *SYNTAX)
