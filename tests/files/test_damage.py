"""A damaged file gives the right value or one line that names it, quickly and in little memory."""

import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import medmrf
from medmrf.files.stored.archives import DESCRIPTION, read_archive

GRID = medmrf.Grid.upright((20, 30), 0.5)
MOST_BYTES = 50_000_000
UAI = "MARKOV\n2\n2 3\n2\n1 0 # a note\n2 0 1\n2 0.25 0.75\n6 1 2 3 4 5 0\n"
MARKUPS = {"markups": [{"name": "a", "coordinateUnits": "mm", "controlPoints": [{"position": [1, 2, 0]}]}]}
DATASET = {
    "channel_names": {"0": "CT"},
    "labels": {"background": 0, "a": 1, "b": [1, 2], "ignore": 3},
    "dataset": {"c": {"images": ["c.nii"], "label": "l.nii"}},
}


def landmarks(path):
    found = medmrf.read_landmarks(path, GRID)
    assert all(points.shape[1] == 2 and np.isfinite(points).all() for points in found.values())
    return found


TEXTS = {
    "cases.csv": (
        'id,image,spacing_mm,mask:a\n"c,1",a.png,0.5 x 2,m.png\nd,b.png,,\n',
        medmrf.read_case_table,
    ),
    "pairs.csv": ("fixed:T1;moving:T1;fixed_mask\na.nii;b.nii;m.nii\n", medmrf.read_pair_table),
    "dataset.json": (json.dumps(DATASET), medmrf.read_case_table),
    "points.csv": ("structure,index,x,y,x_mm,y_mm\na,0,4,3,2,1.5\na,1,6,8,3,4\n", landmarks),
    "ants.csv": ("x,y,z,t\n2,1.5,0,0\n", landmarks),
    "pins.csv": (
        "id,structure,index,x,y\nc,a,0,4,3\n",
        lambda path: medmrf.read_pins(path).for_case("c", GRID),
    ),
    "a.pts": ("version: 1\nn_points: 2\n{\n1 2\n3.5 4\n}\n", landmarks),
    "a.tps": ("LM=2\n1 2\n3,5 4\nCURVES=1\nPOINTS=1\n5 6\nIMAGE=a.png\n", landmarks),
    "a.fcsv": ("# CoordinateSystem = LPS\n# columns = id,x,y,z,label\n1,1,2,0,a-1\n2,3,4,0,a-2\n", landmarks),
    "a.mrk.json": (json.dumps(MARKUPS), landmarks),
    "a.uai": (UAI, medmrf.read_energy),
}
SPLINTERS = st.sampled_from(
    [
        *(bytes([byte]) for byte in b"\n\r\t \0\xff\"',;:#{}[]-./\\0"),
        *(b"", b"nan", b"1e999", b"1e308", b"1e-99999999999999999999", b"99999999999", b"9" * 5000),
        *(b"null", b"[" * 5000, b"a" * 5000, "²٣".encode(), b"\\ud800"),
    ]
)
CUTS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 3, 10**9]), SPLINTERS), min_size=1, max_size=3
)


def damaged(data, cuts):
    for place, length, splinter in cuts:
        start = round(place * len(data))
        data = data[:start] + splinter + data[start + length :]
    return data


def outcome(read, path):
    """Return what was read, or None after a refusal. Any other exception fails the test."""
    tracemalloc.start()
    try:
        return read(path)
    except medmrf.InputError as error:
        assert path.name in str(error) and len(str(error).splitlines()) == 1 and len(str(error)) < 1000
        return None
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MOST_BYTES


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each undamaged text is read once, which also keeps imports out of the memory that is measured."""
    folder = tmp_path_factory.mktemp("damage")
    for name, (text, read) in TEXTS.items():
        (folder / name).write_text(text)
        assert read(folder / name)
    return folder


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TEXTS)
@given(cuts=CUTS)
def test_damaged_text_is_read_or_refused_in_one_line(folder, name, cuts):
    text, read = TEXTS[name]
    (folder / name).write_bytes(damaged(text.encode(), cuts))
    outcome(read, folder / name)


@given(
    st.lists(st.tuples(st.floats(-0.5, 19.5), st.floats(-0.5, 29.5)), min_size=1, max_size=4), st.floats(0, 1)
)
def test_the_whole_rows_of_a_table_that_is_cut_short_keep_their_values(folder, points, share):
    path = folder / "cut.csv"
    medmrf.write_landmarks(path, {"a": np.array(points)}, GRID)
    kept = path.read_bytes()[: round(share * path.stat().st_size)]
    path.write_bytes(kept)
    if found := outcome(landmarks, path):
        whole = kept.count(b"\n") - 1
        np.testing.assert_allclose(found["a"][:whole], np.array(points)[:whole], atol=1e-4)


@pytest.fixture(scope="module")
def model(folder):
    stored = medmrf.load_model(Path(__file__).parent / "stored" / "daisy-format-1.medmrf")
    medmrf.save_model(stored, folder / "whole.medmrf")
    return folder / "whole.medmrf"


@settings(max_examples=15)
@given(place=st.floats(0, 0.999), length=st.sampled_from([1, 4]), splinter=SPLINTERS)
def test_a_model_with_damaged_bytes_is_the_same_or_refused(model, place, length, splinter):
    path = model.with_name("damaged.medmrf")
    path.write_bytes(damaged(model.read_bytes(), [(place, length, splinter[:length].ljust(length))]))
    if loaded := outcome(medmrf.load_model, path):
        medmrf.save_model(loaded, path)
        assert path.read_bytes() == model.read_bytes()


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


@given(
    st.floats(0, 0.999), st.sampled_from([None, -1, 0, 10**12, 1e308, float("nan"), "a\nb", [], {}, [[0]]])
)
def test_a_model_with_a_damaged_description_loads_or_is_refused(model, place, value):
    description, path = read_archive(model)[0], model.with_name("edited.medmrf")
    places = list(places_in(description))
    holder, key = places[int(place * len(places))]
    holder[key] = value
    with zipfile.ZipFile(model) as whole, zipfile.ZipFile(path, "w") as edited:
        for name in whole.namelist():
            edited.writestr(name, json.dumps(description) if name == DESCRIPTION else whole.read(name))
    outcome(medmrf.load_model, path)


def test_an_array_that_claims_more_than_it_holds_takes_no_memory(folder):
    with zipfile.ZipFile(folder / "large.medmrf", "w") as archive:
        archive.writestr(DESCRIPTION, "{}")
        with archive.open("0.npy", "w") as member:
            np.lib.format.write_array_header_1_0(
                member, {"descr": "<f8", "fortran_order": False, "shape": (10**8,)}
            )
    assert outcome(medmrf.load_model, folder / "large.medmrf") is None
