"""Small made-up anatomies in 2D and 3D, with the probabilities that another program might give."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from medmrf import Case, Image

SHAPES = {2: (56, 64), 3: (24, 28, 32)}


def ball(ndim, centre, radius):
    """The centre and the radius are shares of the image's sides."""
    places = np.moveaxis(np.indices(SHAPES[ndim]), 0, -1) / SHAPES[ndim]
    return np.linalg.norm(places - centre, axis=-1) < radius


def chances_of(mask):
    return np.clip(ndimage.gaussian_filter(mask.astype("f4"), 0.5), 1e-3, 1 - 1e-3)


def scene(masks, seed=0):
    voxels = sum((1 + number) * mask for number, mask in enumerate(masks.values()))
    noise = np.random.default_rng(seed).normal(0, 0.1, voxels.shape)
    return Case(
        Image.from_array(voxels + noise, np.ones(voxels.ndim)),
        masks=masks,
        label_values={name: value for value, name in enumerate(masks, 1)},
        probabilities={name: chances_of(mask) for name, mask in masks.items()},
    )


def organ_with_lesions(seed, ndim):
    """An organ with one to four lesions in it, and a gland beside it."""
    random = np.random.default_rng(seed)
    centre = np.array([0.5] * (ndim - 1) + [0.4]) + random.uniform(-0.02, 0.02, ndim)
    spots = 0.17 * np.vstack([np.eye(ndim), -np.eye(ndim)])[random.permutation(2 * ndim)[: 1 + seed % 4]]
    lesions = np.any([ball(ndim, centre + spot, 0.07) for spot in spots], axis=0)
    organ = ball(ndim, centre, random.uniform(0.3, 0.33)) & ~lesions
    gland = ball(ndim, [0.5] * (ndim - 1) + [0.86], 0.1) & ~organ
    return scene({"organ": organ, "gland": gland, "lesion": lesions}, seed)


def with_chances(case, **changed):
    return replace(case, probabilities={**case.probabilities, **changed})


def outlined(model, case, **options):
    return model.segment(case.image, probabilities=case.probabilities, **options)


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())
