"""Contexts as flat arrays, with one token for each value. They are read from MessagePack."""

from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from upperhand.context.packing import Contexts, pack, unpack
from upperhand.runtime.compiled import lean_kernel, lean_step

Bytes = NDArray[np.uint8]

TOKEN = np.dtype(
    [
        ("key", "u8"),  # a hash of the key
        ("pair", "u8"),  # a hash of the key and the value
        ("number", "f8"),  # NaN for a text
        ("row", "i4"),
        ("in_list", "i4"),
        ("key_at", "i4"),
        ("value_at", "i4"),
    ]
)

_NIL, _FALSE, _TRUE, _DOUBLE = 0xC0, 0xC2, 0xC3, 0xCB
_TEXT, _LIST, _MAP, _NUMBER, _BOOLEAN, _NOTHING = range(6)
_BASIS, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_WORDS = np.frombuffer(b"falsetrue", np.uint8)
_MOST_DIGITS = 15  # which a float holds exactly
_signed: Any = np.int64  # in compiled code `int` leaves a byte unsigned


class Packed(NamedTuple):
    """So many contexts, one after another. Each is a flat map, or nil."""

    data: Bytes
    rows: int

    @classmethod
    def of(cls, contexts: Contexts) -> Self:
        data = np.frombuffer(pack(contexts), np.uint8)
        header = 1 if len(contexts) < 1 << 4 else 3 if len(contexts) < 1 << 16 else 5
        return cls(data[header:], len(contexts))

    @classmethod
    def of_column(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        """From the log's column, which must hold under 2 GB."""
        column = column.fill_null(bytes([_NIL]))
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if not len(column):
            return cls.of([])
        _, offsets, data = column.buffers()
        start, end = np.frombuffer(offsets, np.int32)[[column.offset, column.offset + len(column)]]
        return cls(np.frombuffer(memoryview(data).toreadonly(), np.uint8)[start:end], len(column))

    def tokens(self) -> NDArray[Any]:
        """A null and an empty string have none. "3" and 3 are one value, as are "true" and true."""
        room = len(self.data) // 8 + 1
        while (count := _scan(self.data, self.rows, found := np.empty(room, TOKEN))) > room:
            room = count
        return found[:count]

    def value_at(self, place: int) -> Any:
        """The key or the value that a token points to."""
        kind, size, start = _header_at(self.data, place)
        return unpack(self.data[place : start + size * (kind == _TEXT)].data)


@lean_step
def _unsigned(data: Bytes, at: int, size: int) -> Any:
    value = np.uint64(0)
    for place in range(at, min(at + size, len(data))):
        value = value << np.uint64(8) | np.uint64(data[place])
    return value


@lean_step
def _header(data: Bytes, at: int) -> tuple[int, int, int]:
    """An item's kind, the length of a text, list or map, and where that or the next item starts."""
    tag = _signed(data[at]) if at < len(data) else _NIL
    if 0xA0 <= tag < _NIL:
        return _TEXT, tag - 0xA0, at + 1
    if tag < 0x80 or tag >= 0xE0:
        return _NUMBER, 0, at + 1
    if tag < 0xA0:
        return (_MAP if tag < 0x90 else _LIST), tag & 15, at + 1
    if _DOUBLE <= tag < 0xD4:
        return _NUMBER, 0, at + 1 + (1 << (tag & 3))
    if 0xD9 <= tag < 0xE0:
        width = 1 << (tag - 0xD9) if tag < 0xDC else 2 << (tag & 1)
        kind = _TEXT if tag < 0xDC else _LIST if tag < 0xDE else _MAP
        return kind, _signed(_unsigned(data, at + 1, width)), at + 1 + width
    return (_BOOLEAN if _FALSE <= tag <= _TRUE else _NOTHING), 0, at + 1


@lean_kernel
def _header_at(data: Bytes, at: int) -> tuple[int, int, int]:
    return _header(data, at)


@lean_step
def _number(data: Bytes, at: int, end: int) -> float:
    tag, size = _signed(data[at]), end - at - 1
    if not size:
        return float(tag if tag < 0x80 else tag - 0x100)
    bits = _unsigned(data, at + 1, size)
    if tag == _DOUBLE:
        return float(np.uint64(bits).view(np.float64))
    if tag < 0xD0:
        return float(bits)
    spare = 64 - 8 * size
    return float(np.int64(bits << np.uint64(spare)) >> spare)


@lean_step
def _spelled_number(data: Bytes, start: int, end: int) -> float:
    """The plain decimal that a text spells, or NaN. A code such as 007 is no number."""
    is_negative = data[start] == ord("-")
    start += is_negative
    if not 0 < end - start <= _MOST_DIGITS:
        return np.nan
    digits, divisor = 0.0, 0.0
    for at in range(start, end):
        digit = _signed(data[at]) - ord("0")
        if data[at] == ord(".") and not divisor and start < at < end - 1:
            divisor = 1.0
        elif 0 <= digit <= 9 and (digits or divisor or at == start):
            digits, divisor = 10.0 * digits + digit, 10.0 * divisor
        else:
            return np.nan
    return (-digits if is_negative else digits) / max(divisor, 1.0)


@lean_step
def _hash(seed: Any, data: Bytes, start: int, end: int) -> Any:
    for at in range(start, end):
        seed = (seed ^ np.uint64(data[at])) * _PRIME
    return _mixed(seed)


@lean_step
def _mixed(bits: Any) -> Any:
    bits = (bits ^ bits >> np.uint64(32)) * _ODD
    return bits ^ bits >> np.uint64(29)


@lean_kernel
def _scan(data: Bytes, rows: int, tokens: Any) -> int:
    """Counts the tokens, and writes those that there is room for."""
    at = count = 0
    for row in range(rows):
        _, keys, at = _header(data, at)
        for _ in range(min(keys, len(data) - at)):
            key_at = at
            _, size, start = _header(data, at)
            at = min(start + size, len(data))
            key = _hash(_BASIS, data, start, at)
            kind, size, start = _header(data, at)
            in_list = kind == _LIST
            values, at = (min(size, len(data) - start), start) if in_list else (1, at)
            for _ in range(values):
                value_at, number, pair = at, np.nan, key
                kind, size, start = _header(data, at)
                at = min(start + size, len(data))
                if kind == _NUMBER:
                    number = _number(data, value_at, at)
                elif kind == _BOOLEAN:
                    is_true = data[value_at] == _TRUE
                    pair = _hash(key, _WORDS, 5 * is_true, 5 + 4 * is_true)
                elif kind == _TEXT and start < at:
                    number, pair = _spelled_number(data, start, at), _hash(key, data, start, at)
                if np.isfinite(number):
                    number += 0.0  # which makes -0 into 0
                    pair = _mixed(key ^ np.float64(number).view(np.uint64))
                elif pair == key:
                    continue
                if count < len(tokens):
                    token = tokens[count]
                    token.key, token.pair, token.number, token.row = key, pair, number, row
                    token.in_list, token.key_at, token.value_at = in_list, key_at, value_at
                count += 1
    return count
