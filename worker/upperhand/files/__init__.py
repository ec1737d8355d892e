"""Users' files: the one reader behind `import`, `fit` and `evaluate`, and the writer of exports."""

from upperhand.files.headers import parse_mapping
from upperhand.files.reader import EVERY_FIELD, RowFile, open_rows, read_rows
from upperhand.files.values import Rewards

__all__ = ["EVERY_FIELD", "Rewards", "RowFile", "open_rows", "parse_mapping", "read_rows"]
