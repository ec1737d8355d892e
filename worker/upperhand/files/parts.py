"""The part files that a folder or a pattern stands for, as Spark and BigQuery write them."""

import glob
from pathlib import Path
from urllib.parse import unquote

from upperhand.runtime.errors import BadInput

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = ("_delta_log", ".hoodie")


def find_parts(path: Path) -> dict[Path, dict[str, str]]:
    """Each part, in order of name, with the columns that folders such as `date=2024-01-31` give."""
    if path.is_dir():
        if any((path / name).is_dir() for name in _TABLE_LOGS):
            raise BadInput(
                "it is a Delta Lake or Hudi table, whose files also hold deleted and replaced "
                "rows: export the table as Parquet"
            )
        found = [part for part in path.rglob("*") if not _is_marker(part.relative_to(path))]
    elif not path.exists() and glob.has_magic(str(path)):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = [part for part in matches if not _is_marker(Path(part.name))]
    else:
        return {path: {}}
    parts = sorted(part for part in found if part.is_file() and part.stat().st_size)
    if not parts:
        raise BadInput("there is no file with rows there")
    return {part: _folder_columns(part) for part in parts}


def _is_marker(path: Path) -> bool:
    """Writers leave `_SUCCESS`, `.crc` files and `_temporary` folders beside the parts."""
    return any(name.startswith(("_", ".")) and "=" not in name for name in path.parts)


def _folder_columns(part: Path) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in part.parent.parts if "=" in name)
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}
