import os

import pytest

from upperhand.files.writer import replacing
from upperhand.runtime.errors import BadInput


def test_a_link_stays_a_link_and_a_private_file_stays_private(tmp_path):
    (target := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "latest.csv").symlink_to(target)
    with replacing(link) as draft:
        assert draft.stat().st_mode & 0o777 == 0o600
        draft.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_refused_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(BadInput, match="a pipe"), replacing(pipe):
        pass
    assert pipe.is_fifo()


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "log.csv").write_text("old")
    with pytest.raises(BadInput, match="disk full"), replacing(path) as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
