"""Fails if a class of the package has no docstring. Ruff's rule would pass over private ones."""

import ast
import sys
from pathlib import Path

if __name__ == "__main__":
    missing = [
        f"{path}:{node.lineno}: class {node.name} has no docstring"
        for package in ("worker", "clients/python/upperhand_client")
        for path in sorted(Path(package).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node)
    ]
    sys.exit("\n".join(missing) or None)
