"""3D Slicer's .seg.nrrd, in which segments that overlap lie in layers."""

import re
from functools import partial

from medmrf.files.annotations.matching import MaskMaker, laid_on
from medmrf.files.images.stored import Stored
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Bools


def slicer_segments(stored: Stored) -> list[tuple[str, MaskMaker]]:
    """List the segments. An ordinary file has none."""
    fields, layers = stored.fields, stored.voxels
    numbers = sorted(int(found[1]) for key in fields if (found := re.fullmatch(r"Segment(\d+)_Name", key)))

    def mask_of(number: int, grid: Grid, is_trusted: bool) -> Bools:
        # Before version 4.11, Slicer gave each segment a layer and wrote neither field.
        layer = layers[int(fields.get(f"Segment{number}_Layer", number if len(layers) > 1 else 0))]
        value = fields.get(f"Segment{number}_LabelValue")
        inside = layer != 0 if value is None else layer == int(value)
        return laid_on(grid, inside, stored.placement, may_be_cropped=True, is_trusted=is_trusted)

    return [(fields[f"Segment{number}_Name"], partial(mask_of, number)) for number in numbers]
