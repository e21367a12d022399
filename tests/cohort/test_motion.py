import numpy as np
import pytest

from medmrf import Image, InputError, LabelMap, RegistrationOptions, correct_motion
from tests.cohort.scenes import moved, scaled_cohort, texture


def test_rigid_motion_is_measured_from_the_mean_while_the_contrast_changes():
    voxels, degrees, shifts = (
        texture((24, 30, 32)),
        [-3, 1, 2],
        np.array([[0.5, 0, -1], [0, 1, 0.25], [-0.5, -1, 0.75]]),
    )
    frames = [
        Image.from_array(np.abs(moved(voxels, 1, angle, shift)) ** power, 3.0)
        for angle, shift, power in zip(degrees, shifts, (0.7, 1, 1.4), strict=True)
    ]
    motion = correct_motion(frames)
    found = np.array([[row[name] for name in ("z", "y", "x", "rotation_z")] for row in motion.table])
    assert found == pytest.approx(np.column_stack([3 * shifts, degrees]), abs=0.15)
    travelled = 3 * np.abs(shifts[1] - shifts[0]).sum() + 50 * np.radians(4)
    assert [row["framewise_displacement"] for row in motion.table[:2]] == pytest.approx(
        [0, travelled], abs=0.5
    )
    assert np.abs(motion.frames[1].voxels - voxels).mean() < np.abs(frames[1].voxels - voxels).mean() / 5
    assert all(
        np.allclose(each.affine[:3, :3] @ each.affine[:3, :3].T, np.eye(3)) for each in motion.transforms
    )


def test_a_frame_that_jumps_far_is_found():
    voxels = texture((60, 64))
    frames = [
        Image.from_array(moved(voxels, 1, *motion), 2.0)
        for motion in [(0, 0), (0, 0), (0, 0), (40, np.array([7, -8]))]
    ]
    first, *_, last = correct_motion(frames).table
    assert last["rotation_z"] - first["rotation_z"] == pytest.approx(40, abs=0.2)


def test_a_beating_shape_comes_to_rest_and_its_labels_follow_it():
    cases = scaled_cohort([0.85, 1, 1.15, 1])
    motion = correct_motion([case.image for case in cases], RegistrationOptions())
    before, after = (
        np.std([each.voxels for each in frames], axis=0).mean()
        for frames in ([c.image for c in cases], motion.frames)
    )
    assert after < before / 5
    first = LabelMap(cases[0].masks["core"], cases[0].image.grid)
    sizes = [motion.carry(first, 0, frame).voxels.sum() for frame in range(4)]
    assert sizes == pytest.approx([case.masks["core"].sum() for case in cases], rel=0.07)
    assert np.array_equal(motion.carry(first, 0, 0).voxels, first.voxels)


def test_one_frame_or_two_grids_are_refused():
    frame = Image.from_array(texture((20, 20)))
    with pytest.raises(InputError, match="two frames or more"):
        correct_motion([frame])
    with pytest.raises(InputError, match="one grid"):
        correct_motion([frame, Image.from_array(texture((20, 21)))])
