import errno
import fcntl
import os
import shutil

import pytest

from medmrf.files.writing.gate import Gate, NotOurs
from medmrf.files.writing.locks import locked
from medmrf.files.writing.provenance import RECORD_FILE
from medmrf.runtime.errors import InputError


def write(gate, path, text="ours", **options):
    with gate.file(path, **options) as partial:
        partial.write_text(text)


def fill(gate, folder, *names):
    with gate.folder(folder) as fresh:
        for name in names:
            (fresh / name).parent.mkdir(exist_ok=True)
            (fresh / name).write_text("ours")


@pytest.fixture
def scan(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/scan.raw").write_text("voxels")
    (tmp_path / "in/scan.mhd").write_text(
        "NDims = 2\nDimSize = 3 2\nElementType = MET_UCHAR\nElementDataFile = scan.raw\n"
    )
    return tmp_path / "in/scan.raw"


@pytest.mark.parametrize("given", ["in/scan.raw", "in", "in/scan.mhd", "linked/scan.raw"])
@pytest.mark.parametrize("target", ["in/scan.raw", "in/../in/scan.raw", "soft", "hard", "linked/scan.raw"])
def test_no_route_reaches_an_input(tmp_path, scan, given, target):
    (tmp_path / "soft").symlink_to(scan)
    (tmp_path / "hard").hardlink_to(scan)
    (tmp_path / "linked").symlink_to(scan.parent)
    with pytest.raises(InputError, match="would replace this input"):
        write(Gate([tmp_path / given], overwrite=True), tmp_path / target)
    assert scan.read_text() == "voxels"


def test_an_input_that_is_missing_is_not_supplied(tmp_path):
    with pytest.raises(InputError, match="would replace this input"):
        fill(Gate([tmp_path / "a/MASKS/heart.png"]), tmp_path / "a", "masks/heart.png")


def test_only_our_own_unedited_file_is_replaced(tmp_path):
    path = tmp_path / "first/model"
    write(Gate(), path, "one")
    write(Gate(), path, "two")
    copy = shutil.copytree(path.parent, tmp_path / "second", copy_function=shutil.copy) / "model"
    write(Gate(), copy, "three")
    for theirs, cause in (path, "was edited"), (tmp_path / "notes", "not known as an earlier output"):
        theirs.write_text("mine")
        with pytest.raises(NotOurs, match=cause):
            write(Gate(), theirs)
        assert theirs.read_text() == "mine"
        write(Gate(overwrite=True), theirs)
        assert theirs.read_text() == "ours"


def test_a_file_that_appears_during_the_work_survives(tmp_path):
    with pytest.raises(NotOurs), Gate().file(tmp_path / "a") as partial:
        partial.write_text("ours")
        (tmp_path / "a").write_text("mine")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "mine")]


def test_a_writers_complaint_names_the_file_as_it_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "DOE").mkdir()
    os.symlink("DOE", "s01")  # noqa: PTH211
    typed = tmp_path.relative_to(tmp_path) / "s01/a.png"
    with pytest.raises(InputError, match=r"^s01/a.png: too deep$"), Gate().file(typed) as partial:
        raise InputError(f"{partial}: too deep")


def test_a_folder_keeps_the_users_files_as_they_are(tmp_path, scan):
    folder = tmp_path / "case"
    fill(Gate(), folder, "masks/a", "masks/b")
    (folder / "link").symlink_to(scan.parent)
    (folder / "empty").mkdir()
    (folder / "masks/same").hardlink_to(scan)
    fill(Gate(), folder, "masks/a", "c")
    assert (folder / "link").is_symlink() and (folder / "empty").is_dir()
    assert (folder / "masks/same").samefile(scan)
    assert (folder / "c").exists() and not (folder / "masks/b").exists()
    with pytest.raises(NotOurs) as refusal:
        fill(Gate(), folder, "masks/same")
    assert refusal.value.names == ("masks/same",) and (folder / "c").exists()
    with pytest.raises(InputError, match="would replace this input"):
        fill(Gate([scan], overwrite=True).near(folder), folder, "link/scan.raw")


def test_a_record_cannot_delete_outside_its_folder(tmp_path, scan):
    (tmp_path / "case").mkdir()
    (tmp_path / "case" / RECORD_FILE).write_text('{"files": {"../in/scan.raw": ""}}')
    (tmp_path / "case/mine").touch()
    fill(Gate(overwrite=True), tmp_path / "case", "a")
    assert scan.exists()


def test_a_file_system_without_locks_still_has_one_writer(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    for _ in range(2):
        with locked(tmp_path), pytest.raises(TimeoutError), locked(tmp_path, wait=False):
            pass
