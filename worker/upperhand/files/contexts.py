"""A file's cells as contexts, and contexts as the columns of an export."""

import ast
import math
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa

from upperhand.context.packing import unpack
from upperhand.files.headers import (
    CONTEXT_PREFIX,
    MOST_CONTEXT_COLUMNS,
    WHOLE_CONTEXT,
    context_key_of,
)
from upperhand.messages import Context
from upperhand.runtime import limits

# NA and None are not among these, since they are also a region and an answer.
_MISSING = dict.fromkeys(("", "NULL", "null", r"\N", "#N/A", "<NA>", "NaN", "nan", "NaT"))
_WORDS = _MISSING | {
    spelled(word): word == "true"
    for word in ("true", "false")
    for spelled in (str, str.upper, str.title)
}
# A longer whole number is an id, and so is one that starts with 0.
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,14})", re.ASCII)
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+([eE][-+]?\d+)?|[eE][-+]\d+)", re.ASCII)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", re.ASCII)
_COMMA = re.compile(r"-?(0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+),\d+", re.ASCII)
# A spreadsheet saves a price with its currency's sign, and may put spaces between thousands.
_DRESSING = re.compile(r"^[$€£¥]\s?|\s?[$€£¥]$|(?<=\d)[\xa0\u202f](?=\d{3})")
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_encode = msgspec.json.Encoder().encode


def is_context(field: str) -> bool:
    return field == WHOLE_CONTEXT or context_key_of(field) is not None


def read_contexts(
    cells: Mapping[str, Any], keys: Collection[str] | bool = True
) -> tuple[list[Context | None], dict[int, str]]:
    """Each row's context with only these keys, and what is wrong with the rows that are bad.

    `cells` has a column of text for each field that `is_context`.
    """
    columns = {key: _typed(own) for field, own in cells.items() if (key := context_key_of(field))}
    count = len(next(iter(cells.values())))
    wholes = cells[WHOLE_CONTEXT].to_pylist() if WHOLE_CONTEXT in cells else [None] * count
    contexts: list[Context | None] = []
    bad = {}
    for row, (whole, *values) in enumerate(zip(wholes, *columns.values(), strict=True)):
        context = {key: own for key, own in zip(columns, values, strict=True) if own is not None}
        try:
            if whole is not None and whole not in _MISSING:
                context = _whole(whole, keys) | context
            if len(context) > limits.CONTEXT_KEYS:
                raise ValueError(f"it has more than {limits.CONTEXT_KEYS} keys")
            if len(_encode(context)) > limits.CONTEXT_BYTES:
                raise ValueError(f"it is larger than {limits.CONTEXT_BYTES} bytes")
        except (ValueError, RecursionError) as error:
            bad[row] = f"its keys and values cannot be used: {error}"
        contexts.append(context or None)
    return contexts, bad


def _whole(text: str, keys: Collection[str] | bool) -> Context:
    found = _decode_object(text).items()
    kept = {k: v for k, v in found if v is not None and (keys is True or k in (keys or ()))}
    return msgspec.convert(kept, Context)


def _typed(column: Any) -> list[Any]:
    """Text that spells a number, a truth value or a list becomes one."""
    encoded = pa.chunked_array(column).combine_chunks().dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    # 1,250 has a decimal comma only if the column has the like of 2,5.
    commas = (_DRESSING.sub("", text) for text in texts if "," in text)
    has_comma = any(_COMMA.fullmatch(text) and not _GROUPED.fullmatch(text) for text in commas)
    values = [*(_value(text, has_comma) for text in texts), None]
    return list(map(values.__getitem__, encoded.indices.fill_null(-1).to_numpy().tolist()))


def _value(text: str, has_decimal_comma: bool) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    number = _DRESSING.sub("", text)
    if "," in number and (_COMMA if has_decimal_comma else _GROUPED).fullmatch(number):
        thousands = "." if has_decimal_comma else ","
        number = number.replace(thousands, "").replace(",", ".")
    if _WHOLE.fullmatch(number):
        return int(number)
    if _DECIMAL.fullmatch(number) and math.isfinite(value := float(number)):
        return value
    if text[0] + text[-1] == "[]" and len(text) <= limits.CONTEXT_BYTES:
        for parse in msgspec.json.decode, ast.literal_eval:  # pandas writes ['a', 'b']
            with suppress(*_UNREADABLE):
                members = msgspec.convert(parse(text), list[str | int])
                _encode(members)  # which refuses an escape that is no character
                return members
    return text


class ContextColumns:
    """A column for each key of some contexts. One whose values have no single type holds text."""

    def __init__(self) -> None:
        self._types: dict[str, set[type]] = {}

    def add(self, contexts: pa.ChunkedArray) -> None:
        """Call it with all contexts before `split`."""
        for context in _unpacked(contexts.drop_null().chunks):
            if len(self._types) > MOST_CONTEXT_COLUMNS:
                return
            for key, value in context.items():
                is_inexact = type(value) is int and abs(value) > 2**53
                self._types.setdefault(key, set()).add(str if is_inexact else type(value))

    def split(self, contexts: pa.ChunkedArray) -> dict[str, pa.Array]:
        """With very many keys, as when ids are used as keys, it gives one column of JSON."""
        rows = list(_unpacked(contexts.chunks)) if self._types else []
        if len(self._types) > MOST_CONTEXT_COLUMNS:
            return {WHOLE_CONTEXT: _as_texts([context or None for context in rows])}
        columns = {}
        for key, types in sorted(self._types.items()):
            values, own = [context.get(key) for context in rows], _arrow_type(types - {type(None)})
            is_text = own == pa.string()
            columns[CONTEXT_PREFIX + key] = _as_texts(values) if is_text else pa.array(values, own)
        return columns


def _unpacked(chunks: Iterable[pa.Array]) -> Iterable[Context]:
    return (unpack(own) if own else {} for chunk in chunks for own in chunk.to_pylist())


def _arrow_type(types: set[type]) -> pa.DataType:
    if types == {bool}:
        return pa.bool_()
    if types and types <= {int, float}:
        return pa.float64() if float in types else pa.int64()
    return pa.string()


def _as_texts(values: list[Any]) -> pa.Array:
    texts = [own if own is None or type(own) is str else _encode(own).decode() for own in values]
    return pa.array(texts, pa.string())
