"""The gpu dialect: ids, barriers, and what the work-items of a subgroup or a workgroup do together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...generators.catalogue.structure import FLOAT_KINDS, ID_OPS, INTEGER_KINDS, MATRIX_KINDS
from ...generators.ir import Op, Value
from ...generators.types import Array, Matrix
from .buffers import View
from .elementwise import combine
from .machine import Handler, Machine
from .memory import locate, read, spread, write
from .reductions import multiply_add, reduce
from .values import Values, anything, either_zero, per_lane, rearrange

SOURCE_LANE: dict[str, Callable[[Array, Array], Array]] = {
    "xor": np.bitwise_xor,
    "up": np.subtract,
    "down": np.add,
    "idx": lambda _, offset: offset,
}


def barrier(machine: Machine, op: Op) -> None:
    launch = machine.launch
    machine.together(op, launch.group, "workgroup")
    machine.barriers += 1 if machine.active is None else machine.active[:: launch.group_size]


def shuffle(machine: Machine, op: Op, values: Values, offset: Values, width: Values) -> list[Values]:
    launch = machine.launch
    lane, size = launch.lane, launch.subgroup_size
    distance, lanes = machine.known(op, offset, "the offset"), machine.known(op, width, "the width")
    leader = launch.item - lane
    machine.forbid(op, (lanes < 1) | (lanes > size), f"the width is not between 1 and the subgroup's {size}")
    machine.forbid(op, lanes != lanes[leader], "the width differs within a subgroup")
    machine.certainly_reached(op)
    if machine.active is not None:
        absent = np.bincount(launch.subgroup, ~machine.active & (lane < lanes[leader]))[launch.subgroup] > 0
        machine.forbid(op, absent, "only part of the lanes within its width reach it")
    source = SOURCE_LANE[op.attrs["mode"]](lane, distance)
    valid = (source >= 0) & (source < lanes)
    # Hardware takes the offset modulo the subgroup's size, and a partial subgroup lacks its last lanes.
    missing = valid & (launch.local - lane + source >= launch.group_size)
    open_ = (lane >= lanes) | (distance < 0) | (distance >= size) | missing
    usable = valid & ~open_
    result = values[np.where(usable, leader + source, launch.item)]
    return [
        result.with_poison(per_lane(~usable, result.ideal)),
        anything(Values(-valid.astype(int)), open_, 1),
    ]


def team_reduction(machine: Machine, op: Op, values: Values) -> Values:
    whole = op.name == "gpu.all_reduce"
    team, what = (machine.launch.group, "workgroup") if whole else (machine.launch.subgroup, "subgroup")
    # Without `uniform`, which lanes of a divided subgroup take part is up to the device.
    machine.together(op, team, what, required=whole or bool(op.attrs.get("uniform")))
    name = (FLOAT_KINDS if values.is_float else INTEGER_KINDS)[op.attrs["kind"]]
    return reduce(machine, name, op.result.type, values, team)[team]


def matrix_of(value: Value) -> Matrix:
    assert isinstance(value.any_type, Matrix)
    return value.any_type


def leaders(machine: Machine, op: Op) -> Array:
    """Every work-item holds a copy of its subgroup's matrix, and lane 0 acts for them all."""
    launch = machine.launch
    machine.together(op, launch.subgroup, "subgroup")
    if launch.group_size % launch.subgroup_size:
        partial = launch.local - launch.lane + launch.subgroup_size > launch.group_size
        machine.forbid(op, partial, f"it needs a whole subgroup of {launch.subgroup_size}")
    return launch.lane == 0


def tile(
    machine: Machine, op: Op, type_: Matrix, view: View, indices: Sequence[Values]
) -> tuple[Array, Array]:
    """The address of each element of a matrix, and the mask that leaves the access to lane 0."""
    launch, acting = machine.launch, leaders(machine, op)
    corner = locate(machine, op, view, indices)
    machine.forbid(op, corner != corner[launch.item - launch.lane], "the address differs within a subgroup")
    rows, columns = np.indices((type_.rows, type_.columns), sparse=True)
    major, minor = (columns, rows) if op.attrs.get("transpose") else (rows, columns)
    addresses = corner[:, None, None] + (major * op.attrs["lead"] + minor)
    last = view.offset + sum((size - 1) * stride for size, stride in zip(view.sizes, view.strides))
    machine.forbid(op, addresses > spread(last, addresses), "the matrix reaches out of bounds")
    return addresses, np.broadcast_to(acting[:, None, None], addresses.shape)


def load_matrix(machine: Machine, op: Op, view: View, *indices: Values) -> Values:
    loaded = read(machine, op, view, *tile(machine, op, matrix_of(op.result), view, indices))
    return loaded[machine.launch.item - machine.launch.lane]


def store_matrix(machine: Machine, op: Op, values: Values, view: View, *indices: Values) -> None:
    addresses, mask = tile(machine, op, matrix_of(op.operands[0]), view, indices)
    write(machine, op, view, addresses, values, mask)


def constant_matrix(machine: Machine, op: Op, scalar: Values) -> Values:
    launch, type_ = machine.launch, matrix_of(op.result)
    first = scalar.ideal[launch.item - launch.lane]
    machine.undecidable(op, abs(scalar.ideal - first) > 0, "the value differs within a subgroup")
    return rearrange(lambda x: np.tile(x[:, None, None], (1, type_.rows, type_.columns)), scalar)


def compute_matrix(machine: Machine, op: Op, *operands: Values) -> Values:
    acting = leaders(machine, op)
    a, b, c = (operand[acting] for operand in operands)
    return multiply_add(machine, matrix_of(op.result).element, a, b, c, bounded=False)[
        machine.launch.subgroup
    ]


def elementwise_matrix(machine: Machine, op: Op, *operands: Values) -> Values:
    acting, name = leaders(machine, op), MATRIX_KINDS[op.attrs["kind"]]
    parts = [operand[acting] for operand in operands]
    if parts[0].is_float:
        parts = [machine.arithmetic.operand(part, matrix_of(op.operands[0]).element) for part in parts]
    result = combine(machine, name, matrix_of(op.result), *parts)
    if name in ("arith.maximumf", "arith.minimumf"):  # "maxf" and "minf" do not say which kind they are
        result = anything(either_zero(result), result.may_be_nan)
    return result[machine.launch.subgroup]


def identifier(find: Callable[[Any], Any]) -> Handler:
    return lambda machine, _: machine.uniform(find(machine.launch))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(ID_OPS, lambda machine, op: Values(machine.launch.id(op.name, op.attrs["dimension"]))),
    "gpu.lane_id": identifier(lambda launch: launch.lane),
    "gpu.subgroup_id": identifier(lambda launch: launch.local // launch.subgroup_size),
    "gpu.subgroup_size": identifier(lambda launch: launch.subgroup_size),
    "gpu.num_subgroups": identifier(lambda launch: launch.subgroups_per_group),
    "gpu.barrier": barrier,
    "gpu.shuffle": shuffle,
    "gpu.subgroup_reduce": team_reduction,
    "gpu.all_reduce": team_reduction,
    "gpu.subgroup_mma_load_matrix": load_matrix,
    "gpu.subgroup_mma_store_matrix": store_matrix,
    "gpu.subgroup_mma_constant_matrix": constant_matrix,
    "gpu.subgroup_mma_compute": compute_matrix,
    "gpu.subgroup_mma_elementwise": elementwise_matrix,
}
