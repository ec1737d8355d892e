"""From a path, which may be a pipe or an archive, to a plain file."""

import bz2
import gzip
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from upperhand.runtime.errors import BadInput

MAX_UNPACKED_BYTES = 64 * 2**30
FAILURES = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def stage(path: Path, staged: Path) -> Path:
    """The file's plain content, at or beside `staged`.

    DuckDB could take the user's own name for a pattern or a URL.
    """
    if path.is_file():
        staged.symlink_to(path.resolve())
    else:  # A pipe can be read only once.
        with path.open("rb") as pipe, staged.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    start = start_of(staged)
    for magic, unpack in _PACKINGS.items():
        if start.startswith(magic):
            unpacked = staged.with_name(f"{staged.name}_unpacked")
            with unpack(str(staged)) as packed, unpacked.open("wb") as copy:
                while block := packed.read(2**20):
                    copy.write(block)
                    if copy.tell() > MAX_UNPACKED_BYTES:
                        raise BadInput("it unpacks to over 64 GB: split it")
            return unpacked
    return staged


def start_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4096)


def _zip_member(name: str) -> Any:
    archive = zipfile.ZipFile(name)
    members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX/" not in m]
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise BadInput("it is a workbook: save the sheet as CSV")
    if len(members) != 1:
        raise BadInput(f"the archive holds {len(members)} files: unpack the one to read")
    try:
        return archive.open(members[0])
    except RuntimeError:
        raise BadInput("the archive has a password or an unusual compression: unpack it") from None


_PACKINGS: dict[bytes, Callable[[str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"PK\x03\x04": _zip_member,
    b"\x28\xb5\x2f\xfd": lambda name: pa.input_stream(name, compression="zstd"),
    b"\x04\x22\x4d\x18": lambda name: pa.input_stream(name, compression="lz4"),
}
