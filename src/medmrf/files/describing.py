"""What `medmrf info` says about a file."""

from pathlib import Path
from typing import Any

import numpy as np

from medmrf.files.annotations.markups.read import is_markups, read_specimens
from medmrf.files.annotations.points import read_written_points
from medmrf.files.images.image_files import format_of, read_stored
from medmrf.files.images.placement import Placement
from medmrf.files.reading import reading
from medmrf.files.tables.spreadsheets import is_table


def describe(path: str | Path, *, series: str | int | None = None) -> dict[str, Any]:
    """Describe an image's geometry in ITK's convention and its values, or a file of landmarks as written."""
    path = Path(path)
    if not path.is_dir() and (is_markups(path) or is_table(path)):
        return _describe_points(path)
    voxels, placement = read_stored(path, series=series)
    with reading(path, "an image"):
        geometry = _geometry(placement)
    further_axes = voxels.shape[: voxels.ndim - len(placement.shape)][::-1]
    finite = voxels[np.isfinite(voxels)] if voxels.dtype.kind == "f" else voxels
    return {
        "format": format_of(path),
        **geometry,
        "size": [*geometry["size"], *(side for side in further_axes if side > 1)],
        "type": voxels.dtype.name,
        "min": finite.min().item() if finite.size else None,
        "max": finite.max().item() if finite.size else None,
        "mean": float(finite.mean(dtype=float)) if finite.size else None,
        "not_finite": voxels.size - finite.size,
    }


def _geometry(placement: Placement) -> dict[str, Any]:
    """Keep origin + direction · (spacing × index) true. Tilted slices are spaced along their normal."""
    grid = placement.grid()
    axes = [axis for axis in range(3) if 2 - axis != placement.flat_axis]
    spacing = np.linalg.norm(placement.steps, axis=0)
    spacing[2] = abs(np.linalg.qr(placement.steps)[1][2, 2])
    space = 2 if grid.ndim == 2 and grid.plane is None else 3
    return {
        "size": list(grid.shape[::-1]),
        "spacing": spacing[axes].tolist() if grid.has_spacing else None,
        "origin": (placement.affine[:space, 3] + 0.0).tolist(),
        "direction": ((placement.steps / spacing)[:space, :space] + 0.0).ravel().tolist(),
    }


def _describe_points(path: Path) -> dict[str, Any]:
    specimens = read_specimens(path) if is_markups(path) else [read_written_points(path)]
    contours = next(specimen.contours for specimen in specimens if specimen.contours)
    return {
        "format": "landmarks",
        "records": len(specimens),
        "points": len(contours[0].points)
        if path.suffix.lower() == ".tps"
        else sum(len(c.points) for c in contours),
        "structures": {contour.name: len(contour.points) for contour in contours},
        "first": contours[0].points[0].tolist(),
        "coordinate_system": contours[0].system,
    }
