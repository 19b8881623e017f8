"""Packs named arrays into self-describing bytes with a checksum.

    version (1 byte, 2) | CRC-32 of the rest (4 bytes) | header length (2 bytes) | header | values

The header is zlib-compressed JSON: the label of the record, the encoding of the values, and each array's
name, type, shape and `Precision`. Unpacking with another label raises `CorruptDataError`.
"""

import json
import math
import threading
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray
from pydantic import TypeAdapter

from windvane.domain.errors import CorruptDataError
from windvane.domain.records import Floats, Integers
from windvane.storage.header_dictionary import HEADER_DICTIONARY

VERSION = b"\x02"
MANTISSA_BITS = 23
# Added to each difference, so that a small negative one has the same upper bytes as a small positive one.
_OFFSET = np.uint32(0x80808080)
# An array with this many columns, such as one by direction, is also delta-encoded across them.
_MIN_SMOOTH_COLUMNS = 16
_PACKED_TYPES = {"f": "f4", "i": "i4", "u": "i4", "b": "b1"}
_UNPACKED_TYPES = {"i4": np.int64, "b1": np.bool_}
_EMPTY_UINT32 = np.empty(0, np.uint32)

Arrays = Mapping[str, NDArray[Any]]


class Precision(NamedTuple):
    """How a float is rounded. The error is at most max(value, floor) / 2 ** (bits + 1)."""

    bits: int = MANTISSA_BITS
    floor: float = 0
    """For values that are never negative. It is a power of two, so that 0 stays 0."""
    exact_columns: tuple[int, ...] = ()


_EXACT = Precision()


def is_corrupt(unpack: Callable[[Any], object], packed: object) -> bool:
    """Return whether `unpack(packed)` raises `CorruptDataError`."""
    try:
        unpack(packed)
    except CorruptDataError:
        return True
    return False


class _ArraySpec(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]
    precision: Precision

    def fill_rounded(self, value: float, dtype: str) -> NDArray[Any]:
        """Return a flat array in storage order: 0 in the exact columns, and `value` elsewhere."""
        values = np.full(self.shape, value, dtype)
        for column in self.precision.exact_columns:
            values[..., column] = 0
        return values.ravel("F")


@dataclass(frozen=True)
class _Header:
    what: str  # the label. These field names are stored keys.
    method: str
    arrays: tuple[_ArraySpec, ...]

    @cached_property
    def row_dtype(self) -> np.dtype[np.void]:
        return np.dtype([(array.name, f"<{array.type}", array.shape) for array in self.arrays])

    @cached_property
    def slices(self) -> list[slice]:
        """The slice of each array in the concatenated integer codes."""
        ends = accumulate((math.prod(array.shape) for array in self.arrays), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def dropped_bits(self) -> NDArray[np.uint32]:
        """The count of mantissa bits that rounding drops, for each code."""
        dropped = (spec.fill_rounded(MANTISSA_BITS - spec.precision.bits, "u4") for spec in self.arrays)
        return np.concatenate([_EMPTY_UINT32, *dropped])

    @cached_property
    def first_exact(self) -> int:
        """The index of the first code that is not rounded."""
        return int(np.flatnonzero(self.dropped_bits == 0).min(initial=len(self.dropped_bits)))

    @cached_property
    def floors(self) -> list[tuple[slice, Floats]]:
        """The position and the per-value precision floor of each array that has a floor."""
        return [
            (span, array.fill_rounded(array.precision.floor, "f4"))
            for array, span in zip(self.arrays, self.slices, strict=True)
            if array.precision.floor
        ]

    @cached_property
    def smooth_slices(self) -> list[tuple[slice, int]]:
        """The position and column count of each array that is delta-encoded across columns."""
        return [
            (span, array.shape[-1])
            for array, span in zip(self.arrays, self.slices, strict=True)
            if len(array.shape) > 1 and array.shape[-1] >= _MIN_SMOOTH_COLUMNS
        ]


_HEADER_ADAPTER = TypeAdapter(_Header)


class _Zstandard(threading.local):
    """Compressors and a decompressor for each thread: they are slow to create, and not thread-safe."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        # Short matches among differences are accidental, and cost more bytes than they save.
        few_matches = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=8)
        self.delta_compressor = zstandard.ZstdCompressor(compression_params=few_matches)
        self.decompressor = zstandard.ZstdDecompressor()


_zstandard = _Zstandard()


def pack_exact(label: str, arrays: Arrays, *, is_sparse: bool = False) -> bytes:
    """Pack arrays losslessly, for fast reading. `is_sparse` compresses those that are mostly zeros."""
    header = _encode_header(label, "sparse" if is_sparse else "plain", _describe_layout(arrays, {}))
    values = np.array(tuple(arrays.values()), _decode_header(header).row_dtype).tobytes()
    return _add_checksum(header, _zstandard.compressor.compress(values) if is_sparse else values)


def unpack_exact(label: str, packed: bytes) -> Arrays:
    """Verify and unpack the arrays that `pack_exact` packed."""
    header, values = _verify_checksum(label, packed)
    aligned = _zstandard.decompressor.decompress(values) if header.method == "sparse" else values
    row = np.ndarray((), header.row_dtype, aligned)
    return {array.name: row[array.name] for array in header.arrays}


def unpack_exact_batch(label: str, packed: Iterable[bytes]) -> list[NDArray[np.void]]:
    """Unpack one row per blob, none of them sparse. Consecutive rows of one layout share an array."""
    verified = (_verify_checksum(label, blob) for blob in packed)
    return [
        np.frombuffer(b"".join(values for _, values in group), row_dtype)
        for row_dtype, group in groupby(verified, lambda pair: pair[0].row_dtype)
    ]


def pack_compressed(label: str, arrays: Arrays, precisions: Mapping[str, Precision]) -> bytes:
    """Pack arrays with floats as float32, rounded where `precisions` names them.

    Each value is stored as its difference from the previous one on the first axis, which is time.
    """
    # The exact values go last, where they are compressed separately.
    rounded = sorted(
        (name for name in arrays if name in precisions), key=lambda name: precisions[name].exact_columns != ()
    )
    arrays = {
        name: arrays[name].astype(_PACKED_TYPES[arrays[name].dtype.kind], copy=False)
        for name in dict.fromkeys([*rounded, *arrays])
    }
    encoded_header = _encode_header(label, "differences", _describe_layout(arrays, precisions))
    header = _decode_header(encoded_header)
    codes = np.concatenate([_EMPTY_UINT32, *map(_to_uint32, arrays.values())])
    for span, floor in header.floors:
        values = codes.view("f4")[span]
        np.maximum(values, (values + floor) / 2, out=values)  # values below the floor share one exponent
    codes += np.uint32(1) << header.dropped_bits >> 1
    codes >>= header.dropped_bits
    for span, column_count in header.smooth_slices:
        columns = codes[span].reshape(column_count, -1)
        columns[1:] -= columns[:-1]
    codes[1:] -= codes[:-1]
    codes += _OFFSET
    stream = _zstandard.delta_compressor.compressobj(size=codes.nbytes)
    # Each block has its own entropy code. The upper bytes hardly vary, and rounded values vary less.
    blocks = [
        stream.compress(part.tobytes()) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        for plane in codes.astype("<u4", copy=False).view(np.uint8).reshape(-1, 4).T
        for part in (plane[: header.first_exact], plane[header.first_exact :])
    ]
    return _add_checksum(encoded_header, b"".join(blocks) + stream.flush())


def unpack_compressed(label: str, packed: bytes) -> dict[str, NDArray[Any]]:
    """Verify and unpack the arrays that `pack_compressed` packed."""
    header, values = _verify_checksum(label, packed)
    planes = np.frombuffer(_zstandard.decompressor.decompress(values), np.uint8)
    codes = _join_byte_planes(planes.reshape(4, -1))
    codes -= _OFFSET
    codes = np.add.accumulate(codes, dtype=codes.dtype)
    for span, column_count in header.smooth_slices:
        columns = codes[span].reshape(column_count, -1)
        columns[:] = np.add.accumulate(columns, dtype=codes.dtype)
    codes <<= header.dropped_bits
    floats = codes.view("<f4")
    for span, floor in header.floors:
        floored = floats[span]
        np.minimum(floored, floored + floored - floor, out=floored)
    integers = codes.view("<i4")
    return {
        name: (floats[span] if kind == "f4" else integers[span].astype(_UNPACKED_TYPES[kind]))
        .reshape(shape[::-1])
        .T
        for (name, kind, shape, _), span in zip(header.arrays, header.slices, strict=True)
    }


def pack_table(label: str, columns: Mapping[str, Floats]) -> bytes:
    """Pack many short columns of equal length as float32. The names are compressed with the values."""
    values = np.array(list(columns.values()), "<f4")
    planes = values.view(np.uint8).reshape(-1, 4).T.tobytes()
    names = json.dumps(list(columns)).encode()
    header = _encode_header(label, "table", (("columns", values.dtype, values.shape, _EXACT),))
    return _add_checksum(header, _zstandard.compressor.compress(names + b"\n" + planes))


def unpack_table(label: str, packed: bytes, prefix: str = "") -> dict[str, Floats]:
    """Verify the columns that `pack_table` packed, and unpack those whose names start with `prefix`."""
    header, values = _verify_checksum(label, packed)
    text, _, planes = _zstandard.decompressor.decompress(values).partition(b"\n")
    names, indices = _select_names(text, prefix)
    selected = np.frombuffer(planes, np.uint8).reshape(4, *header.arrays[0].shape).take(indices, axis=1)
    return dict(zip(names, _join_byte_planes(selected).view("<f4").astype(float), strict=True))


@lru_cache(256)
def _select_names(text: bytes, prefix: str) -> tuple[tuple[str, ...], Integers]:
    """Return the names in the JSON list `text` that start with `prefix`, and their indices."""
    indices = {name: index for index, name in enumerate(json.loads(text)) if name.startswith(prefix)}
    return tuple(indices), np.array(list(indices.values()), np.int64)


def _join_byte_planes(planes: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Interleave the four `planes` on the first axis, least significant first, into 32-bit codes."""
    interleaved = np.empty((*planes.shape[1:], 4), np.uint8)
    for byte in range(4):
        interleaved[..., byte] = planes[byte]
    return interleaved.view("<u4")[..., 0]


def _to_uint32(array: NDArray[Any]) -> NDArray[np.uint32]:
    """Flatten `array` in column order, and return its bits, or its booleans, as uint32."""
    flat = array.ravel("F")
    return flat.astype(np.uint32) if array.dtype.kind == "b" else flat.view(np.uint32)


def _describe_layout(arrays: Arrays, precisions: Mapping[str, Precision]) -> tuple[tuple[Any, ...], ...]:
    """Return each array's name, dtype, shape and precision, as a hashable tuple."""
    return tuple(
        (name, array.dtype, array.shape, precisions.get(name, _EXACT)) for name, array in arrays.items()
    )


@lru_cache(256)
def _encode_header(label: str, method: str, layout: tuple[tuple[Any, ...], ...]) -> bytes:
    arrays = tuple(_ArraySpec(name, dtype.str[1:], *rest) for name, dtype, *rest in layout)
    compressor = zlib.compressobj(9, zdict=HEADER_DICTIONARY)
    return compressor.compress(_HEADER_ADAPTER.dump_json(_Header(label, method, arrays))) + compressor.flush()


@lru_cache(256)
def _decode_header(packed: bytes) -> _Header:
    return _HEADER_ADAPTER.validate_json(zlib.decompressobj(zdict=HEADER_DICTIONARY).decompress(packed))


def _add_checksum(header: bytes, values: bytes) -> bytes:
    """Return the blob: the format version, a CRC-32, the header's length, `header` and `values`."""
    body = len(header).to_bytes(2, "little") + header + values
    return VERSION + zlib.crc32(body).to_bytes(4, "little") + body


def _verify_checksum(label: str, packed: bytes) -> tuple[_Header, bytes]:
    """Return the header and the values, or raise `CorruptDataError` on a wrong checksum or label."""
    body = packed[5:]
    if packed[:5] != VERSION + zlib.crc32(body).to_bytes(4, "little") or not body:
        raise CorruptDataError(label)
    end = 2 + int.from_bytes(body[:2], "little")
    if (header := _decode_header(body[2:end])).what != label:
        raise CorruptDataError(label)
    return header, body[end:]
