"""NRRD and MetaImage, whose headers are text."""

import bz2
import gzip

import numpy as np
import pytest
import SimpleITK as sitk

from medmrf import InputError, describe, read_image
from medmrf.files.images.folders import input_files
from tests.files.scans import ramp

VOLUME = ramp((3, 4, 5), np.uint8)
RAW = VOLUME.tobytes()


def write_nrrd(folder, fields, data=RAW, sizes="5 4 3", encoding="raw"):
    header = f"NRRD0005\ntype: uchar\ndimension: {len(sizes.split())}\nsizes: {sizes}\nencoding: {encoding}\n"
    (folder / "a.nrrd").write_bytes(f"{header}{fields}".strip().encode() + b"\n\n" + data)
    return folder / "a.nrrd"


def write_meta(folder, fields, data_file="LOCAL"):
    header = f"NDims = 3\nDimSize = 5 4 3\nElementType = MET_UCHAR\n{fields}".strip()
    (folder / "a.mhd").write_bytes(
        f"{header}\nElementDataFile = {data_file}\n".encode() + RAW * (data_file == "LOCAL")
    )
    return folder / "a.mhd"


@pytest.mark.parametrize(
    ("encoding", "fields", "data"),
    [
        ("bzip2", "", bz2.compress(RAW)),
        ("gz", "line skip: 1\nbyte skip: 2", b"a line\n" + gzip.compress(b"xx" + RAW)),
        ("raw", "byte skip: -1", b"a foreign header" + RAW),
        ("hex", "", RAW.hex("\n", 9).encode()),
        ("ascii", "", " ".join(map(str, RAW)).encode()),
    ],
    ids=range(5),
)
def test_every_nrrd_encoding_gives_the_same_volume(tmp_path, encoding, fields, data):
    np.testing.assert_array_equal(
        read_image(write_nrrd(tmp_path, fields, data, encoding=encoding)).voxels, VOLUME
    )


DIRECTIONS = "space directions: (1,0,0) (0,2,0) (0,0,3)\nspace origin: (1,1,1)"


@pytest.mark.parametrize(
    ("fields", "last"),
    [
        (f"space: RAS\n{DIRECTIONS}", [-5, -7, 7]),
        (f"space: left-anterior-superior\n{DIRECTIONS}", [5, -7, 7]),
        (f'space: LPS\nspace units: "microns" "um" "µm"\n{DIRECTIONS}', [0.005, 0.007, 0.007]),
        ('spacings: 1 2 3\nunits: "cm" "cm" "m"', [40, 60, 6000]),
        ("axis mins: 1 1 1\naxis maxs: 5 7 9\ncenterings: node node node", [5, 7, 9]),
        ("axis mins: 0 0 0\nspacings: 2 2 2\ncenterings: cell cell cell", [9, 7, 5]),
    ],
)
def test_nrrd_states_its_geometry_in_many_ways(tmp_path, fields, last):
    np.testing.assert_allclose(read_image(write_nrrd(tmp_path, fields)).grid.to_world([2, 3, 4]), last)


def test_a_nrrd_slice_may_lie_in_3d(tmp_path):
    fields = "space: RAS\nspace directions: (2,0,0) (0,0,3)\nspace origin: (1,2,3)"
    facts = describe(write_nrrd(tmp_path, fields, RAW[:20], "4 5"))
    assert [facts[key] for key in ("size", "spacing", "origin")] == [[4, 5], [2, 3], [-1, -2, 3]]


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("kind", ["list", "vector", "RGB-color"])
def test_a_nrrd_axis_is_what_its_kind_says(tmp_path, axis, kind):
    values = np.stack([VOLUME, VOLUME + 50, VOLUME + 100])
    stored = np.moveaxis(values, 0, 3 - axis)
    kinds = " ".join(np.insert(np.array(["domain"] * 3, object), axis, kind))
    path = write_nrrd(tmp_path, f"kinds: {kinds}", stored.tobytes(), " ".join(map(str, stored.shape[::-1])))
    image = read_image(path, channels=True)
    np.testing.assert_array_equal(image.voxels, values)
    np.testing.assert_array_equal(read_image(path, series=2).voxels, values[1])
    assert image.is_colour == (kind == "RGB-color") and describe(path)["channels"] == 3


def test_names_in_a_nrrd_header_keep_their_letters(tmp_path):
    path = write_nrrd(tmp_path, "kinds: domain domain list\nchannel names:=Öl|b|c")
    assert read_image(path, series="öl").channels == ("Öl",)


@pytest.mark.parametrize("write", [write_nrrd, write_meta])
def test_a_spacing_that_is_not_stated_is_unknown(tmp_path, write):
    path = write(tmp_path, "")
    assert describe(path)["spacing"] is None
    assert read_image(path, spacing_mm=(1, 2, 3)).grid.spacing.tolist() == [3, 2, 1]


def test_metaimage_has_units_and_a_modality(tmp_path):
    image = read_image(
        write_meta(tmp_path, "ElementSpacing = 1 2 4\nDistanceUnits = um\nModality = MET_MOD_CT")
    )
    assert image.grid.spacing == pytest.approx([0.004, 0.002, 0.001]) and image.modalities == ("CT",)


@pytest.mark.parametrize("field", ["LIST\ns01.raw\ns02.raw\ns03.raw", "s%02d.raw 1 3 1"])
@pytest.mark.parametrize("kind", ["NRRD", "MetaImage"])
def test_several_data_files_are_read_and_tracked(tmp_path, capfd, kind, field):
    files = [tmp_path / f"s0{number}.raw" for number in (1, 2, 3)]
    for file, pixels in zip(files, VOLUME, strict=True):
        file.write_bytes(pixels.tobytes())
    path = (
        write_nrrd(tmp_path, f"data file: {field}", b"")
        if kind == "NRRD"
        else write_meta(tmp_path, "", field)
    )
    np.testing.assert_array_equal(read_image(path).voxels, VOLUME)
    assert input_files(path) == [path, *files]
    files[1].write_bytes(b"short")
    with pytest.raises(InputError, match="cut short"):
        read_image(path)
    files[1].unlink()
    with pytest.raises(InputError, match=r"s02\.raw"):
        read_image(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("ending", [".mha", ".nrrd", ".nii"])
def test_itks_vectors_are_channels(tmp_path, ending):
    values = ramp((3, 4, 5, 3), np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(values, isVector=True), tmp_path / f"a{ending}")
    with pytest.raises(InputError, match="3 channels"):
        read_image(tmp_path / f"a{ending}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a{ending}", series=3).voxels, values[..., 2])


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        (b"Size = 4", b"Size = 1"),
        (b"BinaryData = T", b"BinaryData = F"),
        (b"NDims = 3\n", b"NDims = 3\nstray\n"),
    ],
)
def test_a_damaged_metaimage_header_gets_one_line_and_nothing_else(tmp_path, capfd, sound, damaged):
    values = np.random.default_rng(0).integers(0, 255, (5, 9, 9), np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(values), path := tmp_path / "a.mha", useCompression=True)
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    with pytest.raises(InputError, match="corrupt"):
        read_image(path)
    assert capfd.readouterr().err == ""
