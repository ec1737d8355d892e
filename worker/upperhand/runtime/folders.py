"""Where Upperhand keeps what belongs to the person who runs it, and to no one project."""

import os
from pathlib import Path


def cache_folder() -> Path:
    # Unlike `Path.home`, this does not raise for a container's user who has no home.
    home = os.path.expanduser("~")  # noqa: PTH111
    return Path(os.environ.get("XDG_CACHE_HOME") or Path(home) / ".cache") / "upperhand"
