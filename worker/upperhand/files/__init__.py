"""Users' files: the one reader behind `import`, `fit` and `evaluate`, and the writer of exports."""

from upperhand.files.headers import parse_mapping
from upperhand.files.query import Allowed
from upperhand.files.reader import EVERY_FIELD, RowFile, open_rows

__all__ = ["EVERY_FIELD", "Allowed", "RowFile", "open_rows", "parse_mapping"]
