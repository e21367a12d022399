"""Siemens stores a volume of functional or diffusion MRI as one picture, with its slices as tiles."""

import math
from dataclasses import replace

import numpy as np
from pydicom import Dataset

from medmrf.files.images.dicom.frames import Frame


def tiles_of(frame: Frame, dataset: Dataset) -> list[Frame]:
    """Return a mosaic's slices. Where an anonymiser has removed their count or direction, it stays whole."""
    from nibabel.nicom import csareader

    header = csareader.get_csa_header(dataset)
    count, normal = (
        (csareader.get_n_mosaic(header), csareader.get_slice_normal(header)) if header else (0, None)
    )
    if not count or normal is None or frame.position is None or not frame.thickness:
        return [frame]
    side = math.ceil(math.sqrt(count))
    rows, columns = (size // side for size in frame.shape)
    # The header places the whole picture around the first slice's centre.
    first = frame.position + frame.plane.steps @ (np.subtract(frame.shape, (rows, columns))[::-1] / 2)
    step = frame.plane.normal * np.sign(frame.plane.normal @ normal) * frame.thickness
    return [
        replace(
            frame,
            shape=(rows, columns),
            position=first + number * step,
            corner=(number // side * rows, number % side * columns),
        )
        for number in range(count)
    ]
