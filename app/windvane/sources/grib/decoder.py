"""Splits GRIB into messages, and decodes them in a subprocess: a corrupt one can crash or hang ecCodes."""

import sys
import threading
from collections.abc import Iterator, Sequence
from mmap import mmap
from typing import Self

import numpy as np
from numpy.typing import NDArray

from windvane.domain.errors import WindvaneError
from windvane.domain.subprocesses import WorkerDiedError, WorkerProcess, WorkerStartError
from windvane.domain.weather_models import Cell
from windvane.sources.grib.fields import DecodedField, Field, GribError

# A global field takes 1 MB as NCEP packs it, and 8 MB not packed at all.
MAX_MESSAGE_BYTES = 16_000_000
# Some services pad their messages, or put a bulletin header before them.
MAX_PADDING_BYTES = 256
START, END = b"GRIB", b"7777"
INDICATOR_BYTES = 16
BITMAP, DATA = 6, 7
# After the data, a GRIB2 message may start over from section 2, 3 or 4 for a further field.
NEXT_SECTIONS = {0: (1,), 1: (2, 3), 2: (3,), 3: (4,), 4: (5,), 5: (6,), 6: (7,), 7: (2, 3, 4)}
OTHER_FORMATS = {
    (b"<",): "is a web page, not GRIB",
    (b"\x1f\x8b", b"BZh", b"PK\x03\x04", b"\xfd7zXZ"): "is compressed: unpack it first",
    (b"CDF", b"\x89HDF"): "is NetCDF, not GRIB",
}
DECODE_TIMEOUT_S = 20
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Else glibc returns each field's 8 MB to the system, and page faults take a third of the time.
    "MALLOC_MMAP_THRESHOLD_": "32000000",
    "MALLOC_TRIM_THRESHOLD_": "64000000",
}


def split_messages(content: bytes | mmap) -> Iterator[bytes]:
    """Split `content` into complete GRIB messages of one field each, and yield them.

    ecCodes would accept a truncated one, or crash on it.
    """
    for signatures, cause in OTHER_FORMATS.items():
        if content[:MAX_PADDING_BYTES].lstrip().startswith(signatures):
            raise GribError(cause)
    position = 0
    while (start := content.find(START, position, position + MAX_PADDING_BYTES)) >= 0:
        message = _read_message(content, start)
        yield from _split_fields(message) if message[7] == 2 else [message]
        position = start + len(message)
    if not position:
        raise GribError("is not GRIB" if len(content) else "is empty")
    if len(content) - position > MAX_PADDING_BYTES or content[position:].strip(b"\0\3\r\n "):
        raise GribError(f"is damaged after byte {position:,}")


def _read_message(content: bytes | mmap, start: int) -> bytes:
    """Return the GRIB message at offset `start`, after checking its edition, length and end marker."""
    indicator = content[start : start + INDICATOR_BYTES]
    if len(indicator) < INDICATOR_BYTES:
        raise GribError("is cut short")
    if (edition := indicator[7]) not in (1, 2):
        raise GribError("is not GRIB of edition 1 or 2")
    length = int.from_bytes(indicator[8:] if edition == 2 else indicator[4:7])
    if length > MAX_MESSAGE_BYTES:
        raise GribError(f"has a message of over {MAX_MESSAGE_BYTES:,} bytes")
    message = content[start : start + length]
    if len(message) < length:
        raise GribError("is cut short")
    if length < INDICATOR_BYTES + len(END) or not message.endswith(END):
        raise GribError("has a message that does not end where it says")
    return message


def _split_fields(message: bytes) -> Iterator[bytes]:
    """Yield one message per field. Of a message with both u and v, ecCodes would read only u."""
    current_sections: dict[int, memoryview] = {}
    for number, section in _split_sections(message):
        if number != BITMAP or bytes(section[5:6]) != b"\xfe":  # which means "the same bitmap as before"
            current_sections[number] = section
        if number == DATA:
            sections = [current_sections[key] for key in sorted(current_sections)]
            length = INDICATOR_BYTES + sum(map(len, sections)) + len(END)
            yield b"".join([message[:8], length.to_bytes(8), *sections, END])


def _split_sections(message: bytes) -> list[tuple[int, memoryview]]:
    """Return the number and bytes of each section of a GRIB2 message, or raise `GribError`."""
    sections, number = [], 0
    remaining = memoryview(message)[INDICATOR_BYTES : -len(END)]
    while remaining or number != DATA:
        length = int.from_bytes(remaining[:4])
        if not 5 <= length <= len(remaining) or remaining[4] not in NEXT_SECTIONS[number]:
            raise GribError("has a message whose sections are damaged")
        number = remaining[4]
        sections.append((number, remaining[:length]))
        remaining = remaining[length:]
    return sections


class DecoderError(WindvaneError):
    pass


def stack_cell_points(cells: Sequence[Cell]) -> NDArray[np.float64]:
    """Return the cells' points as (cell, point, latitude and longitude)."""
    return np.array([cell.points for cell in cells], dtype=float).reshape(-1, 4, 2)


class GribDecoder:
    """A thread-safe decoder. Its process starts at the first message, and again after a crash."""

    def __init__(self) -> None:
        target = "windvane.sources.grib.worker:decode_message"
        self._worker = WorkerProcess(target, environment=ENVIRONMENT, discard_stderr=True)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._worker.stop()

    def decode(
        self, content: bytes | mmap, fields: Sequence[Field], points: NDArray[np.float64]
    ) -> Iterator[DecodedField]:
        """Yield those of `fields` that `content` holds, at `points` from `stack_cell_points`."""
        for message in split_messages(content):
            with self._lock:
                decoded = self._decode_message(message, fields, points)
            if isinstance(decoded, DecodedField):
                yield decoded

    def _decode_message(self, *arguments: object) -> object:
        """Decode one message in the worker process, and raise `GribError` if that crashes or hangs."""
        try:
            return self._worker.call(*arguments, timeout_s=DECODE_TIMEOUT_S)
        except WorkerStartError:
            hint = f"`{sys.executable} -m eccodes selfcheck` may say why"
            raise DecoderError(f"The GRIB decoder does not start: {hint}.") from None
        except WorkerDiedError:
            raise GribError("has a message that crashes or hangs the decoder") from None
