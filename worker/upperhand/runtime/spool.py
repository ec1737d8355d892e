"""Tables that wait on disk, so that a command's memory does not grow with its input."""

import os
from collections.abc import Sequence
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Self

import pyarrow as pa

from upperhand.runtime.errors import UpperhandError

_KEPT_IN_MEMORY = 64 << 20
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spool:
    """A list of tables in a temporary file. It has no name, so even a crash leaves nothing."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        self._places: list[tuple[int, int, pa.Schema]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._places)

    def append(self, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=_WRITING) as writer:
            writer.write_table(table)
        try:
            start = self._file.seek(0, os.SEEK_END)
            self._places.append((start, self._file.write(sink.getvalue()), table.schema))
            self._file.flush()
        except OSError as error:
            raise UpperhandError(
                f"cannot write a temporary file in {gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from None

    def read(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        start, size, schema = self._places[number]
        fields = list(map(schema.names.index, columns or ()))  # Arrow takes none for all.
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        self._file.seek(start)
        return pa.ipc.open_stream(self._file.read(size), options=options).read_all()
