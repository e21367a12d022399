import numpy as np
import pytest
from scipy import ndimage
from scipy.stats import spearmanr

from medmrf import Image, register
from medmrf.registration.settings import Settings
from medmrf.registration.uncertainty import UncertaintySettings

SMOOTH = Settings(uncertainty=UncertaintySettings(heeds_edges=False))


def half_plain(shape):
    """Return a pair that has texture only in its first half, and each voxel's true displacement."""
    random = np.random.default_rng(0)
    texture, *steps = (
        ndimage.gaussian_filter(random.normal(size=shape), s) for s in [1.2] + [6] * len(shape)
    )
    texture[shape[0] // 2 :], steps = 0, np.array(steps) / np.std(steps)
    bent = ndimage.map_coordinates(texture, np.indices(shape) + steps, mode="nearest")
    noisy = (each + random.normal(0, 0.03 * texture.std(), shape) for each in (bent, texture))
    return *map(Image.from_array, noisy), np.moveaxis(steps[::-1], 0, -1)


@pytest.mark.parametrize("shape", [(120, 90), (48, 40, 36)])
def test_plain_ground_is_less_certain_and_is_also_where_the_errors_are(shape):
    fixed, moving, truth = half_plain(shape)
    found = [
        register(fixed, moving, start=np.eye(len(shape) + 1), settings=each) for each in (Settings(), SMOOTH)
    ]
    fine, smooth = (each.uncertainty().voxels for each in found)
    gains, errors = fine / smooth, np.linalg.norm(found[0].field - truth, axis=-1)
    assert np.array_equal(found[0].field, found[1].field)
    assert gains[-shape[0] // 3 :].mean() > 1.5 * gains[: shape[0] // 3].mean()
    assert spearmanr(fine.ravel(), errors.ravel())[0] > spearmanr(smooth.ravel(), errors.ravel())[0] + 0.1


def test_the_map_lies_on_the_fixed_image_whichever_is_the_smaller():
    fixed, moving, _ = half_plain((120, 90))
    shifted = Image.from_array(np.pad(moving.voxels, [(30, 0), (0, 0)], "edge"))
    start = np.array([[1, 0, 0], [0, 1, 30], [0, 0, 1.0]])
    there = register(fixed, shifted, start=start)
    back = register(shifted, fixed, start=np.linalg.inv(start))
    carried = there.to_fixed(back.uncertainty()).voxels
    assert np.corrcoef(carried.ravel(), there.uncertainty().voxels.ravel())[0, 1] > 0.95
