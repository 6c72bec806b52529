import numpy as np
import pytest

from gpudiff.backends.arena import GUARD, Arena
from gpudiff.backends.model import Binary, Launch, Param, Program
from gpudiff.backends.runtime import Refused


def launch(*arguments, index_width=64):
    params, inputs = zip(*arguments)
    program = Program("k", "", params, (1, 1, 1), (1, 1, 1), frozenset(), frozenset())
    return Launch(Binary(b"", index_width=index_width), program, list(inputs))


def stored(arena, dtype, count):
    return np.frombuffer(arena.data, dtype, count, arena.calls[0].starts[0]).tolist()


GRID = np.arange(6, dtype=np.int32).reshape(2, 3)
STRIDED = Param("i32", shape=(2, 3), strides=(1, 4), offset=2), GRID


def test_elements_lie_at_their_offset_and_strides():
    words = stored(Arena([launch(STRIDED)], "nvvm"), np.int32, 12)
    assert [[words[2 + row + 4 * column] for column in range(3)] for row in range(2)] == GRID.tolist()


@pytest.mark.parametrize("byte", [-GUARD, -1, 0, 16, 48, 48 + GUARD - 1])
def test_a_write_to_a_guard_or_gap_is_stray(byte):
    arena = Arena([launch(STRIDED, STRIDED), launch(STRIDED, STRIDED)], "nvvm")
    after = arena.data.copy()
    after[arena.calls[1].starts[0] + byte] ^= 1
    after[arena.calls[0].starts[1] + 8] = 9  # an element
    first, second = arena.unpack(after)
    assert (first.stray, second.stray) == ((), (0,))
    assert first.outputs[1].tolist() == [[9, 1, 2], [3, 4, 5]]


def test_a_launch_has_the_same_bytes_in_any_company_and_its_guards_differ():
    alone, second = (
        Arena([launch(STRIDED)], "nvvm"),
        Arena([launch(STRIDED, STRIDED), launch(STRIDED)], "nvvm"),
    )
    assert second.data[-alone.data.size :].tobytes() == alone.data.tobytes()
    assert len({second.data[start - 8 : start].tobytes() for start in second.calls[0].starts}) == 2


@pytest.mark.parametrize(
    "path, param, values, cells, expected",
    [
        ("nvvm", Param("index", shape=(2,), strides=(1,)), np.array([-1, 5]), np.int32, [-1, 5]),
        ("nvvm", Param("i7", shape=(2,), strides=(1,)), np.array([-1, 5], np.int8), np.uint8, [127, 5]),
        ("vulkan", Param("i4", shape=(2,), strides=(1,)), np.array([-1, 5], np.int8), np.uint8, [0x5F]),
        ("vulkan", Param("i32", 3, shape=(2,), strides=(1,)), GRID, np.int32, [0, 1, 2, 3, 4, 5]),
        ("vulkan", Param("i8", memref=False), np.array(-2, np.int8), np.int32, [-2]),
        ("nvvm", Param("i3"), np.array(-2, np.int8), np.uint8, [6]),
    ],
)
def test_values_are_stored_as_the_path_expects_and_come_back(path, param, values, cells, expected):
    arena = Arena([launch((param, values), index_width=32)], path)
    assert stored(arena, cells, len(expected)) == expected
    (execution,) = arena.unpack(arena.data.copy())
    np.testing.assert_array_equal(execution.outputs[0], values, strict=True)
    assert execution.stray == ()


def test_llvm_pads_three_lanes_to_four():
    arena = Arena([launch((Param("i32", 3, shape=(2,), strides=(1,)), GRID))], "opencl")
    assert stored(arena, np.int32, 7)[4:] == [3, 4, 5]


def test_vectors_of_bits_are_refused():
    with pytest.raises(Refused):
        Arena([launch((Param("i1", 4), np.zeros(4, np.int8)))], "nvvm")
