import gzip
import io
import zipfile

import numpy as np
import pytest

from medmrf.files.stored import energies
from medmrf.files.stored.energies import read_energy
from medmrf.runtime.errors import InputError

MODEL = """MARKOV
3
2 3 2
4
1 0
2 1 0
3 0 2 1
0

2 0.25 0.75
6 1 2 3 4 5 0
12 1 2 3 4 5 6 7 8 9 10 11 1.2e1
1 0.5
"""
ARRAYS = {
    "unary": np.array([[200, 0], [0, 100], [7, 9]], np.uint8),
    "edges": np.array([[0, 1], [2, 1]]),
    "weights": np.array([2, 3]),
    "pairwise": np.array([[0, 10], [1, 0]]),
}


@pytest.mark.parametrize("piece_length", [7, energies.PIECE_LENGTH])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.uai", MODEL.encode()),
        ("a.UAI.GZ", gzip.compress(MODEL.encode())),
        ("a.uai", MODEL.replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig")),
        ("a.uai", " ".join(MODEL.replace("MARKOV", "bayes").split()).encode()),
        (
            "a.uai",
            ("# 25 °C, 3 nodes\n" + MODEL.replace("\n", "# 1 2 # x\n") + "# the end").encode("latin-1"),
        ),
    ],
)
def test_a_uai_value_costs_its_negative_logarithm(tmp_path, name, content, piece_length, monkeypatch):
    monkeypatch.setattr(energies, "PIECE_LENGTH", piece_length)
    (tmp_path / name).write_bytes(content)
    energy = read_energy(tmp_path / name)
    assert energy([1, 1, 0]) == pytest.approx(-np.log(0.75 * 4 * 8 * 0.5))
    assert energy([0, 2, 1]) == pytest.approx(-np.log(0.25 * 5 * 6 * 0.5))
    assert energy([1, 2, 0]) == np.inf


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (MODEL[7:], "begins with MARKOV or BAYES"),
        (MODEL[:-12], "truncated: it ends in the table of factor 2"),
        (MODEL[:20], "truncated: it ends in the scope of factor 1"),
        (MODEL + "1", "more numbers follow"),
        (MODEL.replace("0.25", "nan"), "factor 0 holds NaN"),
        (MODEL.replace("0.25", "-1"), "factor 0 holds -1"),
        (MODEL.replace("0.25", "1e999"), "factor 0 holds inf"),
        (MODEL.replace("0.25", "1e-999"), "too small"),
        (MODEL.replace("0.25", "0,25"), "'0,25'"),
        (MODEL.replace("2 1 0", "2 1 3"), "names variable 3"),
        (MODEL.replace("2 1 0", "2 1 1"), "twice"),
        (MODEL.replace("2 3 2", "2 0 2"), "sizes"),
        (MODEL.replace("6 1 2", "5 1 2"), "declares 5 values"),
        ("MARKOV 99999999999", "memory limit is 2 GiB"),
        ("MARKOV 1 1e308", "memory limit"),
        ("MARKOV 1 2 99999999999", "memory limit"),
        ("MARKOV 3 2000 2000 2000 1 3 0 1 2", "memory limit"),
    ],
)
def test_a_bad_model_names_file_and_cause(tmp_path, text, cause):
    (tmp_path / "bad.uai").write_text(text)
    with pytest.raises(InputError, match=f"bad.uai: .*{cause}"):
        read_energy(tmp_path / "bad.uai")


def test_an_archive_is_read_without_wrapping(tmp_path):
    np.savez(tmp_path / "a.npz", shape=[3], **ARRAYS)
    assert read_energy(tmp_path / "a.npz")([0, 1, 0]) == 307 + 2 * 10 + 3 * 10


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"edges": None}, "no array is named edges"),
        ({"edges": [[0, 1], [1, 3]]}, "node 3"),
        ({"weights": [1]}, "weights has shape"),
        ({"weights": [1, np.nan]}, "NaN"),
        ({"pairwise": np.eye(3)}, "pairwise has shape"),
        ({"unary": np.zeros(3)}, "unary must have shape"),
        ({"unary": np.array([{}], object)}, "real numbers"),
    ],
)
def test_a_bad_archive_names_file_and_cause(tmp_path, change, cause):
    np.savez(tmp_path / "bad.npz", **{k: v for k, v in (ARRAYS | change).items() if v is not None})
    with pytest.raises(InputError, match=f"bad.npz: .*{cause}"):
        read_energy(tmp_path / "bad.npz")


def test_an_archive_is_refused_from_its_headers(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "u1", "fortran_order": False, "shape": (10**9, 9)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for name in ARRAYS:
            archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(InputError, match="memory limit"):
        read_energy(tmp_path / "huge.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.uai.gz"])
def test_a_cut_file_is_refused(tmp_path, name):
    np.savez_compressed(tmp_path / "a.npz", **ARRAYS)
    (tmp_path / "a.uai.gz").write_bytes(gzip.compress(MODEL.encode()))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(InputError, match="cut short"):
        read_energy(tmp_path / name)


@pytest.mark.parametrize(("name", "cause"), [("absent.uai", "no such file"), ("a.txt", "must end in")])
def test_a_wrong_name_is_refused(tmp_path, name, cause):
    (tmp_path / "a.txt").touch()
    with pytest.raises(InputError, match=cause):
        read_energy(tmp_path / name)
