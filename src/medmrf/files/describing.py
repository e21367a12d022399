"""What `medmrf info` says about a file."""

import itertools
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.files.annotations.markups.read import is_markups, read_specimens
from medmrf.files.annotations.points import read_written_points
from medmrf.files.images.image_files import format_of, open_image, reading_image
from medmrf.files.images.placement import Placement
from medmrf.files.images.selection import channels_of, image_of, narrowed
from medmrf.files.images.stored import Request, numbered
from medmrf.files.reading import reading
from medmrf.files.spreadsheets import is_table
from medmrf.files.stored.archives import DESCRIPTION
from medmrf.runtime.arrays import Array


def describe(path: str | Path, *, series: str | int | None = None) -> dict[str, Any]:
    """Say how a file is read, as `medmrf info --json` does.

    Parameters
    ----------
    path : str or Path
        An image, a folder of DICOM files, a file of landmarks or a model.
    series : str or int, optional
        Which series, channel or time point. By default the values are those of all together.

    Returns
    -------
    dict
        An image's geometry in ITK's convention, its channels and its values; landmarks as written;
        or a model's structures and the plan that its training chose.
    """
    path = Path(path)
    if _is_model(path):
        return _describe_model(path)
    if not path.is_dir() and (is_markups(path) or is_table(path)):
        return _describe_points(path)
    request = Request.of(series)
    stored = open_image(path, request)
    with reading_image(path):
        stored, placement = narrowed(stored, request.series), stored.placement
        grid, geometry = placement.grid(), _geometry(placement)
        images = (image_of(stored, volume, grid) for volume in stored.volumes(range(stored.count)))
        first = next(images)
        values = _values(image.voxels for image in itertools.chain([first], images))
    frames, names = stored.frames, channels_of(stored) or first.channels
    times = stored.times_s if frames > 1 else None
    where_stated = {
        "channel_names": len(names) > 1 and names != numbered(len(names)) and list(names),
        "time_points": frames > 1 and (stored.frames_are_time or times) and frames,
        "time_step_s": times and (times[-1] - times[0]) / (frames - 1),
        "modality": stored.modality,
        "resampled_from": len(placement.slice_heights),
    }
    return {
        "format": format_of(path),
        **geometry,
        "size": geometry["size"] + [frames] * (frames > 1),
        "channels": len(names) or 1,
        **{key: value for key, value in where_stated.items() if value},
        "type": first.voxels.dtype.name,
        **values,
    }


def _is_model(path: Path) -> bool:
    """Go by the content too, since `train` takes any name for its model."""
    if not path.is_file() or not zipfile.is_zipfile(path):
        return path.suffix.lower() == ".medmrf"
    with reading(path, "an archive"), zipfile.ZipFile(path) as archive:
        return DESCRIPTION in archive.namelist()


def _describe_model(path: Path) -> dict[str, Any]:
    from medmrf.files.stored.models import load_model

    model = load_model(path)
    return {
        "format": "model",
        "dimensions": model.ndim,
        "structures": list(model.structures),
        "channels": len(model.normalisation.windows),
        "appearance": getattr(model.appearance, "stored_as", None),
        **(model.plan or {"values": model.normalisation.describe()}),
    }


def _values(volumes: Iterable[Array]) -> dict[str, Any]:
    ends, total, count, not_finite = [], 0.0, 0, 0
    for voxels in volumes:
        finite = voxels[np.isfinite(voxels)] if voxels.dtype.kind == "f" else voxels
        ends += [finite.min().item() + 0, finite.max().item() + 0] if finite.size else []
        total, count = total + float(finite.sum(dtype=float)), count + finite.size
        not_finite += voxels.size - finite.size
    mean = total / count if count else None
    return {
        "min": min(ends, default=None),
        "max": max(ends, default=None),
        "mean": mean,
        "not_finite": not_finite,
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
