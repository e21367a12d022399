"""Voxels that hold no number, as division by zero and some programs' masking leave them."""

import numpy as np

from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError


def with_gaps_filled(image: Image) -> tuple[Image, int]:
    """Give each NaN or infinite voxel its neighbours' mean, or else the least value. Counts them too."""
    if image.voxels.dtype.kind != "f" or np.isfinite(image.voxels).all():
        return image, 0
    from scipy.ndimage import uniform_filter

    filled, is_known = image.stacked.copy(), np.isfinite(image.stacked)
    for voxels, known in zip(filled, is_known, strict=True):
        if not known.any():
            raise InputError("all its voxels are NaN or infinite")
        least = voxels[known].min()
        voxels[~known] = 0
        share, total = uniform_filter(known.astype(np.float32), 3)[~known], uniform_filter(voxels, 3)[~known]
        voxels[~known] = np.where(share > 0.5 / 3**image.ndim, total / np.maximum(share, 1e-6), least)
    return image.with_voxels(filled), int(np.count_nonzero(~is_known))
