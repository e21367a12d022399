import tracemalloc

import nibabel
import nrrd
import numpy as np
import PIL.Image
import pytest
import tifffile

from medmrf import Image, InputError, describe, read_frames, read_image, write_frames
from tests.files.scans import oblique_grid, ramp, write_dataset, write_series

FILM = ramp((5, 6, 8))
SERIES = ramp((3, 4, 6, 8))


def stacked(frames):
    return np.stack([frame.voxels for frame in frames])


@pytest.mark.parametrize(("unit", "step", "times"), [("msec", 800, (0.1, 0.9, 1.7)), ("unknown", 1, None)])
def test_nifti_keeps_its_place_and_timing(tmp_path, unit, step, times):
    source = nibabel.Nifti1Image(SERIES.T, oblique_grid((4, 6, 8)).affine)
    source.header.set_xyzt_units("mm", unit)
    source.header["pixdim"][4], source.header["toffset"] = step, 100
    source.to_filename(tmp_path / "a.nii.gz")
    frames = read_frames(tmp_path / "a.nii.gz")
    assert frames.times_s == (times and pytest.approx(times))
    np.testing.assert_array_equal(frames[-2].voxels, SERIES[1])
    write_frames(tmp_path / "b.nii.gz", frames, len(frames), frames.times_s, np.uint16)
    copy = nibabel.load(tmp_path / "b.nii.gz")
    np.testing.assert_array_equal(copy.dataobj, SERIES.T, strict=True)
    np.testing.assert_allclose(copy.affine, source.affine, atol=1e-5)
    assert (copy.header.get_zooms()[3], copy.header.get_xyzt_units()[1]) == (step, unit)


def test_dicom_phases_are_frames_in_the_order_of_time(tmp_path):
    for phase in 2, 0, 1:
        write_series(tmp_path / "cine", SERIES[phase], prefix=f"P{2 - phase}_", TriggerTime=40 * phase)
    frames = read_frames(tmp_path / "cine")
    np.testing.assert_array_equal(stacked(frames), SERIES)
    write_frames(tmp_path / "a.nii", frames, 3, frames.times_s)
    assert nibabel.load(tmp_path / "a.nii").header.get_zooms() == pytest.approx((0.75, 0.5, 2, 0.04))
    with pytest.raises(InputError, match="3 series, echoes or phases"):
        read_image(tmp_path / "cine", channels=True)


def test_echoes_of_each_time_point_need_a_choice(tmp_path):
    for time in range(3):
        for echo in 1, 2:
            tags = {"EchoNumbers": echo, "TemporalPositionIdentifier": time + 1}
            write_series(tmp_path, SERIES[time] * echo, prefix=f"{time}_{echo}_", **tags)
    with pytest.raises(InputError, match="each time point has 2 channels"):
        read_frames(tmp_path)
    np.testing.assert_array_equal(stacked(read_frames(tmp_path, channel=2)), 2 * SERIES)


def write_gif(path, film):
    first, *rest = (PIL.Image.fromarray(frame.astype(np.uint8)) for frame in film)
    first.save(path, save_all=True, append_images=rest, duration=40)


FILMS = {
    "a.dcm": lambda path, film: write_dataset(path, film, Modality="US", FrameTime=40),
    "b.dcm": lambda path, film: write_dataset(path, film, Modality="XA", CineRate=25),
    "a.gif": write_gif,
    "a.tif": lambda path, film: tifffile.imwrite(
        path, film, imagej=True, metadata={"axes": "TYX", "finterval": 0.04}
    ),
    "a.nrrd": lambda path, film: nrrd.write(
        str(path), film.T, {"kinds": ["space", "space", "time"], "spacings": [1, 1, 0.04]}
    ),
}


@pytest.mark.parametrize("name", FILMS)
def test_a_film_is_never_a_volume(tmp_path, name):
    FILMS[name](tmp_path / name, FILM)
    frames = read_frames(tmp_path / name)
    np.testing.assert_array_equal(stacked(frames), FILM)
    assert frames.times_s == pytest.approx(0.04 * np.arange(5))
    assert describe(tmp_path / name)["time_points"] == 5
    np.testing.assert_array_equal(read_image(tmp_path / name, series=4).voxels, FILM[3])
    with pytest.raises(InputError, match="choose one"):
        read_image(tmp_path / name, channels=True)
    write_frames(tmp_path / "a.nii", frames, 5)
    again = read_frames(tmp_path / "a.nii").grid
    assert again.matches(frames.grid) and again.has_spacing == frames.grid.has_spacing


def test_numbered_files_are_frames(tmp_path):
    for number, frame in enumerate(FILM, start=8):
        PIL.Image.fromarray(frame).save(tmp_path / f"t{number}.png")
    np.testing.assert_array_equal(stacked(read_frames(tmp_path)), FILM)
    PIL.Image.fromarray(FILM[0].T).save(tmp_path / "t20.png")
    with pytest.raises(InputError, match=r"t20\.png: it lies on another grid than t8"):
        list(read_frames(tmp_path))


def test_plain_pages_are_frames_when_frames_are_asked_for(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FILM, compression="zlib")
    np.testing.assert_array_equal(stacked(read_frames(tmp_path / "a.tif")), FILM)
    assert read_image(tmp_path / "a.tif").ndim == 3


@pytest.mark.parametrize("name", ["a.nii.gz", "a.dcm", "a.tif", "a.nrrd"])
def test_a_long_series_is_copied_in_little_memory(tmp_path, name):
    film = np.broadcast_to(ramp((256, 256)), (80, 256, 256))
    if name in FILMS:
        FILMS[name](tmp_path / name, np.ascontiguousarray(film))
    else:
        write_frames(tmp_path / name, map(Image.from_array, film), 80, dtype=np.uint16)
    write_frames(tmp_path / "b.nii", [read_frames(tmp_path / name)[0]], 1)
    tracemalloc.start()
    try:
        write_frames(tmp_path / "b.nii", read_frames(tmp_path / name), 80)
        assert tracemalloc.get_traced_memory()[1] < film.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (FILM[:2], "fewer frames"),
        (FILM, "more frames"),
        ([FILM[0], FILM[1, :3], FILM[2]], "frame 2 .* another grid"),
        (FILM[:3] * 5, "frame 2 do not fit uint8"),
    ],
)
def test_frames_that_do_not_fit_leave_no_file(tmp_path, frames, cause):
    with pytest.raises(InputError, match=cause):
        write_frames(tmp_path / "a.nii", map(Image.from_array, frames), 3, dtype=np.uint8)
    assert not list(tmp_path.iterdir())
