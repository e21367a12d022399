from pathlib import Path

import numpy as np
import pytest

from medmrf.files.stored.transforms import load_transform, read_start, save_transform
from medmrf.imaging.image import Grid
from medmrf.registration.transform import Transform
from medmrf.runtime.errors import InputError


def test_the_first_format_still_opens():
    transform = load_transform(Path(__file__).parent / "transform_version_1")
    assert transform.moving_grid.shape == (5, 6)
    np.testing.assert_allclose(transform.to_moving([[2, 2], [500, 500]]), [[3.5, 1], [501, 499]])


def test_a_slice_keeps_its_plane(tmp_path):
    plane = np.array([[1.0, 0, 0], [0, 0, 7], [0, -1, 0], [0, 0, 1]])
    grid = Grid((3, 4), [[0, -2, 5], [1, 0, 9], [0, 0, 1]], plane=plane)
    field = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)
    save_transform(Transform(grid, grid, np.eye(3), grid, field), tmp_path)
    loaded = load_transform(tmp_path / "field.nrrd")
    np.testing.assert_array_equal(loaded.field, field)
    np.testing.assert_array_equal(loaded.moving_grid.plane, plane)
    assert loaded.fixed_grid.matches(grid)


def test_a_start_keeps_its_centre_and_must_be_linear(tmp_path):
    import SimpleITK as sitk

    turn = sitk.Euler3DTransform((10, 20, 30), 0.1, 0.2, 0.3, (1, 2, 3))
    sitk.WriteTransform(turn, tmp_path / "turn.mat")
    np.testing.assert_allclose(
        (read_start(tmp_path / "turn.mat") @ [4, 5, 6, 1])[:3], turn.TransformPoint((4, 5, 6))
    )
    sitk.WriteTransform(sitk.BSplineTransform(2), tmp_path / "spline.tfm")
    with pytest.raises(InputError, match="only a rigid or affine"):
        read_start(tmp_path / "spline.tfm")
