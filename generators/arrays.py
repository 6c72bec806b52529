"""A kernel's arguments to and from files: JSON with one nested list for each argument, or .npz."""

import io
import json
import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from .types import AnyType, Array, MemRef, Type, dtype_of

MAX_INPUT_BYTES = 256 * 2**20

_HEX = re.compile(r"[+-]?0x[0-9a-f]+")
_BOOLEANS = {"true": "1", "false": "0"}


class BadInputs(ValueError):
    """The values do not suit the kernel. The message names the argument and the element."""


def to_plain(arrays: Sequence[Array]) -> list[Any]:
    """Data for strict JSON, from which from_plain gets every bit back."""
    return [array.tolist() if array.dtype.kind in "iu" else _spelled(array) for array in arrays]


def to_json(arrays: Sequence[Array]) -> str:
    return "[\n" + ",\n".join(f"  {json.dumps(values)}" for values in to_plain(arrays)) + "\n]\n"


def _spelled(array: Array) -> Any:
    bits = f"u{array.itemsize}"
    with np.errstate(invalid="ignore"):
        exact = array.astype(np.float64).ravel()
        # The shortest digits can round twice on their way back through a double, and then do not serve.
        short = np.array([float(str(value)) for value in array.ravel()])
        numbers = np.where(short.astype(array.dtype) == array.ravel(), short, exact).tolist()
    special = ["nan", "-nan", "inf", "-inf", "-0.0"]
    names = dict(zip(np.array([*map(float, special)]).astype(array.dtype).view(bits).tolist(), special))
    spelled = [
        names.get(pattern) or (f"0x{pattern:X}" if math.isnan(number) else number)
        for pattern, number in zip(array.ravel().view(bits).tolist(), numbers)
    ]
    return np.array(spelled, object).reshape(array.shape).tolist()


def from_json(text: str, types: Sequence[AnyType]) -> list[Array]:
    try:
        # Numbers stay text until their type is known, so that -0 and integers past 2^53 survive.
        data = json.loads(text, parse_float=str, parse_int=str)
    except (json.JSONDecodeError, RecursionError) as error:
        raise BadInputs(f"not valid JSON: {error}") from error
    return from_plain(data, types)


def from_npz(content: bytes, types: Sequence[AnyType]) -> list[Array]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_INPUT_BYTES:
                raise ValueError(f"it unpacks to over {MAX_INPUT_BYTES >> 20} MiB")
            arrays = [
                np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in _in_argument_order(archive.namelist())
            ]
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as error:
        raise BadInputs(f"not a usable .npz ({error}). Write numeric arrays with numpy.savez.") from error
    return from_plain(arrays, types)


def _in_argument_order(names: list[str]) -> list[str]:
    numbered = {name: re.fullmatch(r"(?:arr|arg)_?(\d+)\.npy", name) for name in names}
    numbers = {name: int(found[1]) for name, found in numbered.items() if found}
    if numbers and sorted(numbers.values()) != list(range(len(names))):
        raise ValueError(f"number all of its arrays from 0, or none: it has {', '.join(names)}")
    return sorted(numbers, key=numbers.__getitem__) or names


def from_plain(data: Any, types: Sequence[AnyType]) -> list[Array]:
    """Arrays as backends take them. `data` holds a nested list, a number or an array for each argument."""
    if not isinstance(data, list) or len(data) != len(types):
        found = f"has {len(data)}" if isinstance(data, list) else "is not a list"
        raise BadInputs(
            f"the kernel takes {len(types)} arguments ({', '.join(map(str, types))}), but the file {found}. "
            "Give one entry for each, outputs included."
        )
    arrays: list[Array] = []
    for index, (values, type_) in enumerate(zip(data, types)):
        try:
            arrays.append(_argument(values, type_))
        except BadInputs as error:
            raise BadInputs(f"argument {index} ({type_}): {error}") from error
    return arrays


def _argument(values: Any, type_: AnyType) -> Array:
    if not isinstance(type_, Type | MemRef):
        raise BadInputs("gpudiff cannot hold values of this type. Leave out --inputs.")
    element, outer = (type_.element, type_.shape) if isinstance(type_, MemRef) else (type_, ())
    wanted = (*outer, *element.shape)
    given = values if isinstance(values, np.ndarray) else np.array(values, object)
    if given.size == 0:  # JSON cannot show the sizes after a 0
        given = given.reshape(*given.shape, *(size or 0 for size in wanted[given.ndim :]))
    if given.ndim != len(wanted) or any(size not in (None, have) for size, have in zip(wanted, given.shape)):
        ragged = given.dtype == object and any(isinstance(value, list) for value in given.ravel())
        found = "rows of different lengths" if ragged else _described(given.shape)
        raise BadInputs(f"expected {_described(wanted)}, found {found}.")
    return _converted(given, element.scalar)


def _described(shape: tuple[int | None, ...]) -> str:
    return (
        f"shape {'x'.join('?' if size is None else str(size) for size in shape)}" if shape else "one number"
    )


def _converted(given: Array, element: Type) -> Array:
    dtype = dtype_of(element.element)
    if element.element == "bf16" and given.dtype == "V2":  # as numpy stores a type that it does not know
        given = given.view(dtype)
    if given.dtype == dtype and (element.is_float or element.width == 8 * dtype.itemsize):
        return given.copy()
    convert = _float_bits if element.is_float else _integer
    known: dict[str, int] = {}
    numbers: list[int] = []
    for index, value in enumerate(given.ravel().tolist()):
        text = str(Decimal(value) if isinstance(value, float) and value.is_integer() else value)
        try:
            if text not in known:
                spelling = text.strip().lower()
                known[text] = convert(_BOOLEANS.get(spelling, spelling), element)
        except (ValueError, ArithmeticError) as error:
            place = "".join(f"[{axis}]" for axis in np.unravel_index(index, given.shape))
            reason = error if isinstance(error, BadInputs) else "is not a number"
            shown = "null" if value is None else repr(text[:40])
            raise BadInputs(f"{shown}{place and ' at '}{place} {reason}.") from error
        numbers.append(known[text])
    stored = f"u{dtype.itemsize}" if element.is_float else dtype
    return np.array(numbers, stored).view(dtype).reshape(given.shape)


def _integer(text: str, element: Type) -> int:
    """Integers are signless, so both -1 and 255 spell the same i8."""
    number = int(text, 16) if _HEX.fullmatch(text) else Decimal(text)
    half = 2 ** (element.width - 1)
    if not -half <= number < 2 * half:
        raise BadInputs(f"is outside the range of {element}, {-half} to {2 * half - 1}")
    if number != int(number):
        raise BadInputs("is not a whole number")
    return int(number) & 1 if element.width == 1 else (int(number) + half) % (2 * half) - half


def _float_bits(text: str, element: Type) -> int:
    """As in MLIR, a hexadecimal integer gives the bits. Other numbers are rounded to nearest."""
    if _HEX.fullmatch(text):
        if not 0 <= int(text, 16) < 2**element.width:
            raise BadInputs(f"is not a pattern of {element.width} bits")
        return int(text, 16)
    dtype = dtype_of(element.element)
    with np.errstate(over="ignore"):
        rounded = np.array(float.fromhex(text) if "0x" in text else float(text)).astype(dtype)
    if math.isinf(rounded) and "inf" not in text:
        raise BadInputs(f'is outside the range of {element}. For infinity, write "inf"')
    return int(rounded.view(f"u{dtype.itemsize}"))
