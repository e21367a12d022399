import zipfile

import numpy as np
import pytest

from medmrf.files.stored.archives import read_archive, write_archive
from medmrf.runtime.errors import InputError


@pytest.fixture
def archive(tmp_path):
    write_archive(tmp_path / "a", {"version": 1}, {"layer/weights": np.arange(2000, dtype=np.float32)})
    return tmp_path / "a"


def test_contents_come_back_and_carry_no_date(archive):
    description, arrays = read_archive(archive)
    assert description == {"version": 1}
    np.testing.assert_array_equal(arrays["layer/weights"], np.arange(2000, dtype=np.float32), strict=True)
    assert {member.date_time[0] for member in zipfile.ZipFile(archive).infolist()} == {1980}


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data[:900] + b"xx" + data[902:]])
def test_damage_is_noticed(archive, damage):
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(InputError, match="cut short, corrupt"):
        read_archive(archive)


def test_a_pickle_is_refused(archive):
    with zipfile.ZipFile(archive, "a") as opened, opened.open("objects.npy", "w") as member:
        np.save(member, np.array([{}]))
    with pytest.raises(InputError, match="real numbers, not object"):
        read_archive(archive)


def test_the_unpacked_size_is_limited(archive, monkeypatch):
    monkeypatch.setattr("medmrf.files.stored.archives.MAX_UNPACKED_BYTES", archive.stat().st_size + 1)
    with pytest.raises(InputError, match="past the limit"):
        read_archive(archive)
