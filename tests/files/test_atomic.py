import errno

import pytest

from medmrf.files.atomic import REPLACED, check_writable, recover, replacing_file, replacing_folder
from medmrf.runtime.errors import InputError

FULL = OSError(errno.ENOSPC, "No space left on device")


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_full_disk_gets_one_line_and_the_earlier_file_stays(tmp_path):
    (tmp_path / "a.nii.gz").write_text("old")
    with pytest.raises(InputError, match=r"a.nii.gz: cannot be written: No space"):  # noqa: SIM117
        with replacing_file(tmp_path / "a.nii.gz") as partial:
            assert partial.name.endswith(".nii.gz")
            partial.write_text("half")
            raise FULL
    assert names(tmp_path) == ["a.nii.gz"]
    assert (tmp_path / "a.nii.gz").read_text() == "old"


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    for name in "first", "second":
        with replacing_folder(tmp_path / "case") as partial:
            (partial / name).touch()
    with (
        pytest.raises(InputError, match="/case/third: cannot be written"),
        replacing_folder(tmp_path / "case") as partial,
        replacing_file(partial / "third"),
    ):
        raise FULL
    assert names(tmp_path) == ["case", "case/second"]


def test_recovery_puts_back_what_a_kill_left_aside(tmp_path):
    for name in (
        f"{REPLACED}lost/edit",
        f"{REPLACED}done/old",
        "done/new",
        ".partial-0123abcd-x/half",
        ".mine",
    ):
        (tmp_path / name).mkdir(parents=True)
    recover(tmp_path)
    assert names(tmp_path) == [".mine", "done", "done/new", "lost", "lost/edit"]


def test_an_impossible_output_is_refused_and_nothing_is_made(tmp_path):
    (tmp_path / "file").touch()
    check_writable(tmp_path / "new" / "deeper", "file")
    for path, kind in (
        (tmp_path / "file" / "below", "file"),
        (tmp_path / "file", "folder"),
        (tmp_path, "file"),
    ):
        with pytest.raises(InputError, match="cannot be written"):
            check_writable(path, kind)
    assert names(tmp_path) == ["file"]
