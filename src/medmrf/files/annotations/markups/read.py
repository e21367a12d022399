"""From another program's landmark file to array indices."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from medmrf.files.annotations.coordinates import from_itk_world, from_voxels
from medmrf.files.annotations.markups.morphometrics import read_pts, read_tps
from medmrf.files.annotations.markups.slicer import read_fcsv, read_markups_json
from medmrf.files.annotations.markups.specimen import Contour, Specimen
from medmrf.files.images.image_files import stem_of
from medmrf.files.images.placement import RAS_TO_LPS
from medmrf.files.names import distinct_names, folded
from medmrf.files.reading import reading
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

TEXT_READERS = {".pts": read_pts, ".tps": read_tps, ".fcsv": read_fcsv, ".json": read_markups_json}
# What each system calls the centre of the first pixel.
FIRST_PIXEL = {"pixel centres from 0": 0.0, "pixel centres from 1": 1.0, "pixel corners": 0.5}


def is_markups(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (*TEXT_READERS, ".roi", ".zip")


def read_specimens(path: Path) -> list[Specimen]:
    """Return the points as they are written."""
    ending = path.suffix.lower()
    with reading(path, f"a {ending} file of landmarks"):
        if ending in TEXT_READERS:
            specimens = TEXT_READERS[ending](path)
        else:
            from medmrf.files.annotations.markups.imagej import read_roi, read_roi_set

            specimens = read_roi(path) if ending == ".roi" else read_roi_set(path)
        contours = [contour for specimen in specimens for contour in specimen.contours]
        if not contours or not all(len(contour.points) for contour in contours):
            raise InputError("it lists no points")
        if not all(np.isfinite(contour.points).all() for contour in contours):
            raise InputError("a coordinate is missing, NaN or infinite")
    return specimens


def read_markups(path: Path, grid: Grid, image: str | Path | None = None) -> dict[str, Floats]:
    """Return each structure's indices. `image` picks the specimen in a file of several."""
    specimens = read_specimens(path)
    with reading(path, "landmarks"):
        contours = _specimen_of(specimens, image).contours
        names = distinct_names(contour.name for contour in contours)
        return {name: _indices(contour, grid) for name, contour in zip(names, contours, strict=True)}


def _specimen_of(specimens: Sequence[Specimen], image: str | Path | None) -> Specimen:
    if len(specimens) == 1:
        return specimens[0]
    if image is None:
        raise InputError(f"it holds {len(specimens)} specimens; save the one that you mean on its own")
    stem = stem_of(image)
    fitting = [
        specimen
        for specimen in specimens
        if any(folded(stem_of(PureWindowsPath(name).name)) == folded(stem) for name in specimen.image_names)
    ]
    if len(fitting) != 1:
        raise InputError(f"{len(fitting)} of its {len(specimens)} specimens have {stem} as their IMAGE or ID")
    return fitting[0]


def _indices(contour: Contour, grid: Grid) -> Floats:
    points = contour.points.copy()
    if contour.system in ("LPS", "RAS"):
        return from_itk_world(points @ RAS_TO_LPS if contour.system == "RAS" else points, grid)
    if contour.system == "pixels, y up":
        if points.min() < 0:
            raise InputError(
                f"{contour.name} has a negative coordinate, so a point is missing or not in pixels"
            )
        points[:, 1] = grid.shape[-2] - 1 - points[:, 1]
    else:
        points[:, :2] -= FIRST_PIXEL[contour.system]
    # ImageJ notes the slice also where a stack was a set of 2D images.
    return from_voxels(points[:, : grid.ndim], grid)
