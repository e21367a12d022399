"""A mask in a picture."""

from pathlib import Path

import numpy as np

from medmrf.files.images.image_files import read_stored
from medmrf.files.images.placement import Placement
from medmrf.runtime.arrays import Array, Bools


def read_picture_mask(path: Path) -> tuple[Bools, Placement]:
    """Read a mask drawn in any colour on black, on a transparent ground or on a palette's first entry."""
    stored = read_stored(path, as_labels=True)
    values = stored.voxels
    if len(values) == 4 and values[3].min() == 0:
        lit = _bright(values[:3].max(axis=0) * _bright(values[3]))
        return lit if lit.any() else _bright(values[3]), stored.placement
    return _bright(np.max(values[:3], axis=0)), stored.placement


def _bright(values: Array) -> Bools:
    return values >= 128 if values.max() == 255 else values != 0
