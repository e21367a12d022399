"""Masks as users save them, and tables that list them."""

import numpy as np
import PIL.Image

from medmrf.files.images.image_files import write_image
from medmrf.files.tables.cases import read_case_table
from medmrf.imaging.image import Grid, Image

SIDE = 64
PICTURE = Grid.upright((SIDE, SIDE))


def coverage(radius=14, centre=(30, 33), fine=8):
    """Return the share of each pixel that a disc covers."""
    rows, columns = (np.indices((SIDE * fine,) * 2) + 0.5) / fine
    inside = np.hypot(rows - centre[0], columns - centre[1]) < radius
    return inside.reshape(SIDE, fine, SIDE, fine).mean(axis=(1, 3))


SOFT = coverage()
DISC = SOFT >= 0.5
SPOT = coverage(5, (9, 52)) >= 0.5
TWO = (DISC + 2 * SPOT).astype(np.uint8)


def painted(labels, *colours):
    return np.array(colours, np.uint8)[labels.astype(int)]


def save(path, values, palette=None, **options):
    if path.name.endswith((".nii", ".nii.gz")):
        write_image(path, Image.from_array(values, 1.0))
        return path
    picture = PIL.Image.fromarray(values)
    if palette is not None:
        picture.putpalette(np.ravel(palette).tolist())
    picture.save(path, **options)
    return path


def rows_of(folder, truths, column="labels", ending=".png", names=None):
    """List a case c0, c1, … for each array, or each (array, palette)."""
    save(folder / "image.png", (200 * SOFT).astype(np.uint8))
    lines = [f"id,image,{column}"]
    for number, truth in enumerate(truths):
        path = save(folder / f"m{number}{ending}", *(truth if isinstance(truth, tuple) else (truth,)))
        lines.append(f"c{number},image.png,{path.name}")
    (folder / "cases.csv").write_text("\n".join(lines))
    return read_case_table(folder / "cases.csv", names)


def differs(mask, truth=DISC):
    return np.count_nonzero(mask != truth) / np.count_nonzero(truth)
