import errno
import os
import stat

import pytest

from mxstore.formats.atomic import check_writable, replacing


def write(path, content=b"new"):
    with replacing(path) as file:
        file.write(content)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    return path


def test_the_old_content_stays_until_the_block_ends(old):
    with replacing(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"
    assert old.read_bytes() == b"new"
    assert os.listdir(old.parent) == ["file"]


@pytest.mark.parametrize("name", ["file", "another"])
def test_an_interruption_changes_nothing(old, name):
    with pytest.raises(KeyboardInterrupt), replacing(old.parent / name) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert old.read_bytes() == b"old"
    assert os.listdir(old.parent) == ["file"]


def test_a_failed_rename_names_the_path_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(IsADirectoryError) as caught, replacing(path):
        path.mkdir()
    assert caught.value.filename == str(path)
    assert os.listdir(tmp_path) == ["file"]


def test_a_new_file_honours_the_umask_and_an_old_one_keeps_its_mode(old):
    old.chmod(0o604)
    umask = os.umask(0o027)
    try:
        write(old)
        write(old.parent / "new")
    finally:
        os.umask(umask)
    assert (mode_of(old), mode_of(old.parent / "new")) == (0o604, 0o640)


@pytest.mark.parametrize("name", ["file", "dangling"])
def test_a_symbolic_link_is_followed(old, name):
    link = old.parent / "link"
    link.symlink_to(name)
    write(link)
    assert link.is_symlink()
    assert (old.parent / name).read_bytes() == b"new"


def test_a_pipe_is_written_in_place(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(path)
        assert reader.read() == b"new"
    assert path.is_fifo()


def test_the_longest_name_can_be_written(tmp_path):
    path = tmp_path / ("n" * os.pathconf(tmp_path, "PC_NAME_MAX"))
    write(path)
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize("attempt", [write, check_writable])
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("missing/file", errno.ENOENT),
        ("missing/", errno.ENOENT),
        ("file/below", errno.ENOTDIR),
        (".", errno.EISDIR),
    ],
)
def test_an_impossible_path_is_named(old, attempt, name, code):
    path = f"{old.parent}/{name}"
    with pytest.raises(OSError) as caught:
        attempt(path)
    assert (caught.value.errno, caught.value.filename) == (code, path)
    assert os.listdir(old.parent) == ["file"]


@pytest.mark.parametrize("attempt", [write, check_writable])
def test_a_write_protected_file_is_not_replaced(old, attempt, monkeypatch):
    old.chmod(0o444)
    if os.geteuid() == 0:  # Root may write to anything.
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(PermissionError, match=str(old)):
        attempt(old)
    assert old.read_bytes() == b"old"


def test_checking_changes_nothing(old):
    check_writable(old)
    check_writable(old.parent / "new")
    assert old.read_bytes() == b"old"
    assert os.listdir(old.parent) == ["file"]
