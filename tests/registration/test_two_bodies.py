"""Two people's scans, which differ in girth and in all that surrounds their organs."""

import numpy as np
import pytest
from scipy import ndimage

from medmrf import Grid, Image, RegistrationOptions, register
from medmrf.registration.discrete.lattice import DiscreteSettings
from medmrf.registration.linear.block_matching import LinearSettings
from medmrf.registration.settings import Settings


def blobs(shape, sigma, seed):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return values / values.std()


def volume(voxels, spacing=1.0):
    affine = np.diag([spacing] * 3 + [1.0])[:, [2, 1, 0, 3]]
    affine[:3, 3] = -affine[:3, :3] @ (np.array(voxels.shape) - 1) / 2
    return Image(voxels.astype(np.float32), Grid(voxels.shape, affine))


def test_fine_structure_is_followed_far_though_its_surroundings_differ():
    shape = 40, 44, 48
    fine = blobs(shape, 0, 0)
    fine -= ndimage.gaussian_filter(fine, 0.7)
    fixed, moving = volume(fine + blobs(shape, 2, 1)), volume(np.roll(fine, 5, 1) + blobs(shape, 2, 2))
    errors = []
    for discrete in DiscreteSettings(), DiscreteSettings(wide_disagreement=np.inf):
        found = register(
            fixed, moving, RegistrationOptions(align=False), settings=Settings(discrete=discrete)
        )
        errors.append(np.median(np.linalg.norm(found.field - [0, 5, 0], axis=-1)))
    assert errors[0] < 0.5 and errors[1] > 3


def height_scale(fixed, moving, kind="deformable", **linear):
    settings = Settings(linear=LinearSettings(**linear))
    return register(fixed, moving, RegistrationOptions(kind), settings=settings).affine[2, 2]


def test_a_stouter_tube_is_not_taken_to_be_taller():
    shape = 40, 44, 48
    section = np.pad(blobs((30, 34), 2, 0) + 4, 7)
    fixed, moving = (
        volume(section + 0.9 * blobs(shape, 1, 1)),
        volume(section + 0.9 * blobs(shape, 1, 2), 1.45),
    )
    assert height_scale(fixed, moving) < 1.2 < 1.3 < height_scale(fixed, moving, idle_agreement=np.inf)


@pytest.mark.parametrize("kind", ["affine", "deformable"])
def test_a_size_that_the_images_show_is_kept(kind):
    body = np.pad(blobs((30, 34, 38), 2, 0) + 2, 5)
    assert height_scale(volume(body), volume(body, 1.25), kind) == pytest.approx(1.25, abs=0.03)
