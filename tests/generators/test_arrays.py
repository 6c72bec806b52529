import io
import json

import numpy as np
import pytest

from gpudiff.generators import arrays
from gpudiff.generators.arrays import BadInputs, from_json, from_npz, to_json
from gpudiff.generators.types import F32, I32, INDEX, MemRef, Opaque, Type, dtype_of


def buffer(element, *shape):
    return MemRef(Type(element), shape)


def npz(*positional, **named):
    file = io.BytesIO()
    np.savez_compressed(file, *positional, **named)
    return file.getvalue()


def not_json(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64", "i8", "i64", "index"])
def test_every_bit_survives_json(element):
    dtype = dtype_of(element)
    width = 8 * dtype.itemsize
    top_bits = np.arange(0, 2**16, 7, np.uint64) << np.uint64(48)
    noise = np.random.default_rng(1).integers(0, 2**64, 2000, np.uint64)
    ones = [(2**64 - 2**low) >> sign for low in range(64) for sign in (0, 1)]  # infinities, NaNs and -0
    patterns = np.concatenate([top_bits, noise, np.array(ones, np.uint64)]) >> np.uint64(64 - width)
    values = patterns.astype(f"u{dtype.itemsize}").view(dtype)
    text = to_json([values])
    json.loads(text, parse_constant=not_json)
    (back,) = from_json(text, [buffer(element, None)])
    assert (back.dtype, back.tobytes()) == (dtype, values.tobytes())


def test_only_what_json_lacks_is_written_as_a_string():
    values = np.array([0.1, -0.0, np.inf, np.nan, 0], np.float32)
    values.view(np.uint32)[-1] = 0xFFC00001
    assert json.loads(to_json([values, np.array(2.5, np.float16), np.array(-3)])) == [
        [0.1, "-0.0", "inf", "nan", "0xFFC00001"],
        2.5,
        -3,
    ]


@pytest.mark.parametrize(
    ("element", "text", "expected"),
    [
        ("i8", '[255, -128, "0x80", " 7 ", 3.0, 1e2, true]', [-1, -128, -128, 7, 3, 100, 1]),
        ("i1", '[true, false, -1, 1, "True"]', [1, 0, 1, 1, 1]),
        ("i5", "[31, 16, 15]", [-1, -16, 15]),
        ("i64", "[18446744073709551615, 9007199254740993.0]", [-1, 2**53 + 1]),
        (
            "f32",
            '[-0, "-Infinity", Infinity, NaN, "0x1.8p1", "0x3F800000"]',
            [-0.0, -np.inf, np.inf, np.nan, 3, 1],
        ),
    ],
)
def test_spellings(element, text, expected):
    (found,) = from_json(f"[{text}]", [buffer(element, None)])
    assert found.tobytes() == np.array(expected, dtype_of(element)).tobytes()


def test_shapes_follow_the_signature():
    pairs = Type("f32", (2,))
    types = [INDEX, buffer("f32"), pairs, MemRef(pairs, (None,)), buffer("i8", None, 3)]
    found = from_json("[4, 1.5, [1, 2], [[1, 2], [3, 4], [5, 6]], []]", types)
    assert [array.shape for array in found] == [(), (), (2,), (3, 2), (0, 3)]
    assert [array.dtype.name for array in found] == ["int64", "float32", "float32", "float32", "int8"]


@pytest.mark.parametrize(
    ("type_", "text", "message"),
    [
        (I32, "[1, 2]", "takes 1 arguments (i32), but the file has 2"),
        (I32, '{"a": 1}', "is not a list"),
        (I32, "[1,", "not valid JSON"),
        (I32, "[[1]]", "expected one number, found shape 1"),
        (buffer("i32", 2, None), "[[1, 2]]", "expected shape 2x?, found shape 2"),
        (buffer("i32", 2, 2), "[[[1, 2], [3]]]", "found rows of different lengths"),
        (buffer("i32", 2), "[[[], []]]", "expected shape 2, found shape 2x0"),
        (buffer("i8", 1, 2), "[[[1, 256]]]", "'256' at [0][1] is outside the range of i8, -128 to 255"),
        (I32, "[1e999999999]", "outside the range of i32"),
        (I32, "[1.5]", "argument 0 (i32): '1.5' is not a whole number"),
        (I32, '["nan"]', "is not a number"),
        (F32, "[null]", "null is not a number"),
        (F32, '["1,5"]', "'1,5' is not a number"),
        (F32, "[1e39]", "outside the range of f32"),
        (Type("f16"), '["0x12345"]', "not a pattern of 16 bits"),
        (Opaque("!llvm.ptr"), "[1]", "cannot hold values of this type"),
    ],
)
def test_bad_json_is_refused_with_its_place(type_, text, message):
    with pytest.raises(BadInputs) as raised:
        from_json(text, [type_])
    assert message in str(raised.value)


def test_npz_arrays_come_by_number_or_else_as_stored():
    numbered = {f"arg{index}": index for index in sorted(range(12), key=str)}
    assert from_npz(npz(**numbered), [I32] * 12) == list(range(12))
    assert from_npz(npz(*range(12)), [I32] * 12) == list(range(12))
    assert from_npz(npz(x=5, a=6), [I32] * 2) == [5, 6]


def test_npz_arrays_are_converted_to_the_kernels_types():
    halves = np.array([1.5, -0.0], dtype_of("bf16"))
    given = [halves, np.array([0.1, -0.0], ">f8"), np.uint8([200, 1]), [True, False], [2.0**62, -0.0]]
    elements = ["bf16", "f32", "i8", "i1", "i64"]
    expected = [halves, np.float32([0.1, -0.0]), np.int8([-56, 1]), np.int8([1, 0]), np.int64([2**62, 0])]
    found = from_npz(npz(*given), [buffer(element, 2) for element in elements])
    assert [(array.dtype, array.tobytes()) for array in found] == [(x.dtype, x.tobytes()) for x in expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(np.array({}, object)), "allow_pickle"),
        (npz(np.int8(100)), "outside the range of i5"),
        (npz(1j), "is not a number"),
        (npz(arg1=1), "number all of its arrays from 0"),
        (npz(1)[:-30], "not a usable .npz"),
        (npz(np.zeros(1000)), "unpacks to over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_npz_is_refused(content, message, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_INPUT_BYTES", 4000)
    with pytest.raises(BadInputs, match=message):
        from_npz(content, [Type("i5")])
