"""Transforms on disk: `field.nrrd` for any program built on ITK, and `result.json` with the rest.

The field and `affine.tfm` are in ITK's world. Where that is not ours, `result.json` has the `itk_frames` that
lead there, and is of format 2.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.files.atomic import replacing_file
from medmrf.files.images.placement import FileGrid, Placement
from medmrf.files.jsontext import to_json
from medmrf.files.limits import MAX_TEXT_BYTES, check_bytes
from medmrf.files.reading import reading
from medmrf.files.transforms.fields import read_field, write_field
from medmrf.files.transforms.frames import affine_in_frames, itk_frame, reversed_frame
from medmrf.files.writing.provenance import read_json
from medmrf.imaging.image import Grid
from medmrf.registration.transform import Transform, checked_affine
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import meanwhile

FORMAT, FORMAT_VERSION = "medmrf-transform", 2
RESULT_FILE, FIELD_FILE, AFFINE_FILE = "result.json", "field.nrrd", "affine.tfm"
INVERSE_FILE = "inverse_field.nrrd"
TRANSFORM_FILES = (RESULT_FILE, FIELD_FILE, AFFINE_FILE, INVERSE_FILE)
GRIDS = ("fixed_grid", "moving_grid", "field_grid")


def save_transform(
    transform: Transform, folder: str | Path, more: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Write a transform's field, its affine and `result.json`.

    Parameters
    ----------
    transform : Transform
        What to write.
    folder : str or Path
        Where to write it. Files of these names are replaced.
    more : mapping, optional
        Further entries for `result.json`.

    Returns
    -------
    dict
        What `result.json` holds.
    """
    with saving_transform(transform, Path(folder)) as result:
        result |= more or {}
    return result


@contextmanager
def saving_transform(transform: Transform, folder: Path) -> Iterator[dict[str, Any]]:
    """Write the field while the block runs, and then the description that was yielded to it."""
    frames = _frames(transform)
    result: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION if frames else 1}
    if findings := transform.findings:
        result |= {
            "kind": findings.kind,
            "metric": findings.metric,
            "needs_review": findings.needs_review,
            "review_reasons": findings.review_reasons,
            "similarity": {
                "name": "correlation of edge directions",
                "before": findings.similarity_before,
                "after": findings.similarity_after,
            },
            "guides": findings.guides,
            "evidence": findings.evidence,
            "levels": [asdict(level) for level in findings.levels],
        }
    # The description lands last, and nothing lands unless all three could be written.
    with (
        replacing_file(folder / RESULT_FILE) as description,
        replacing_file(folder / AFFINE_FILE) as affine,
        replacing_file(folder / FIELD_FILE) as field,
    ):
        with meanwhile(lambda: write_field(field, transform.field, transform.field_grid, frames)):
            yield result
        result |= {"affine": transform.affine} | {name: _describe(getattr(transform, name)) for name in GRIDS}
        result |= {"itk_frames": frames} if frames else {}
        affine.write_text(
            _itk_affine(affine_in_frames(transform.affine, *frames) if frames else transform.affine)
        )
        description.write_text(to_json(result, indent=2))


def save_inverse(transform: Transform, folder: Path) -> None:
    """Write the field from the moving world to the fixed one. It is for other programs: we solve for it."""
    inverse = transform.inverse()
    with replacing_file(folder / INVERSE_FILE) as partial:
        write_field(partial, inverse.field, inverse.field_grid, _frames(inverse))


def load_transform(path: str | Path) -> Transform:
    """Read a transform that `save_transform` or `medmrf register` wrote.

    Parameters
    ----------
    path : str or Path
        Its folder, or the `result.json` or `field.nrrd` in it.

    Returns
    -------
    Transform
    """
    folder = folder_of(Path(path)) or Path(path)
    if folder.exists() and not (folder / RESULT_FILE).is_file():
        raise InputError(f"{folder}: this is not a folder with a {RESULT_FILE}; give the results of one pair")
    with reading(folder / RESULT_FILE if folder.exists() else folder, "a transform"):
        check_bytes(folder / RESULT_FILE, (folder / RESULT_FILE).stat().st_size, MAX_TEXT_BYTES)
        result = json.loads((folder / RESULT_FILE).read_bytes())
        if result.get("format") != FORMAT:
            raise InputError("it is not the result of a registration")
        if result["format_version"] > FORMAT_VERSION:
            raise InputError(f"its format, version {result['format_version']}, needs a newer medmrf")
        fixed, moving, field_grid = (_grid_of(result[name]) for name in GRIDS)
        affine = checked_affine(result["affine"], fixed.ndim, "its affine")
        frames = tuple(np.array(frame, float) for frame in result.get("itk_frames", ()))
    with reading(folder / FIELD_FILE, "a displacement field"):
        return Transform(
            fixed, moving, affine, field_grid, read_field(folder / FIELD_FILE, field_grid, frames)
        )


def folder_of(path: Path) -> Path | None:
    """Return the folder of our own results that a path names, or None for another program's transform."""
    if path.name in (RESULT_FILE, FIELD_FILE) and path.with_name(RESULT_FILE).exists():
        return path.parent
    return path if path.is_dir() else None


def files_of_transform(path: Path) -> list[Path]:
    """Return the files that a transform is read from."""
    folder = folder_of(path)
    return (
        [path] if folder is None else [folder / name for name in TRANSFORM_FILES if (folder / name).exists()]
    )


def read_start(path: str | Path, grids: tuple[Grid, Grid] | None = None) -> Transform | Floats:
    """Read an earlier result, or another program's linear transform as it acts between two grids."""
    if folder_of(path := Path(path)):
        return load_transform(path)
    from medmrf.files.transforms.itk import read_foreign

    with reading(path, "an ITK transform"):
        if (affine := read_foreign(path).matrix) is None:
            raise InputError("only a rigid or affine ITK transform can be a start")
        ndim = len(affine) - 1
        # One that was stored without frames is in our own world.
        described = read_json(path.with_name(RESULT_FILE)) if path.name == AFFINE_FILE else {}
        is_ours = described.get("format") == FORMAT and "itk_frames" not in described
        if grids and not is_ours and ndim in (grids[0].ndim, len(itk_frame(grids[0])) - 1):
            affine = reversed_frame(itk_frame(grids[1], ndim)) @ affine @ itk_frame(grids[0], ndim)
        return checked_affine(affine, len(affine) - 1, "the transform")


def _frames(transform: Transform) -> tuple[Floats, ...]:
    """Return both images' frames, unless they change nothing or ITK could not join the two anyway."""
    fixed, moving = itk_frame(transform.fixed_grid), itk_frame(transform.moving_grid)
    is_plain = all(np.array_equal(frame, np.eye(len(frame))) for frame in (fixed, moving))
    return () if is_plain or fixed.shape != moving.shape else (fixed, moving)


def _describe(grid: Grid) -> dict[str, Any]:
    """Give the grid in ITK's terms, and its file's header, so that warped images are stored as it was."""
    placement = Placement.of(grid)
    header = {name: getattr(placement, name) for name in ("shape", "affine", "has_spacing", "nifti_fields")}
    if grid.ndim == 2:
        header |= {"itk_spacing": placement.itk_spacing, "instances": placement.instances}
    return {
        "size": grid.shape[::-1],
        "spacing": grid.spacing[::-1],
        "origin": grid.affine[:-1, -1],
        "direction": (grid.affine[:-1, :-1] / grid.spacing)[:, ::-1].ravel(),
        "has_spacing": grid.has_spacing,
        "plane": grid.plane,
        "header": header,
    }


def _grid_of(described: Mapping[str, Any]) -> Grid:
    ndim, header = len(described["size"]), described["header"]
    affine = np.eye(ndim + 1)
    affine[:-1, :-1] = (np.reshape(described["direction"], (ndim, ndim)) * described["spacing"])[:, ::-1]
    affine[:-1, -1] = described["origin"]
    plane = None if described["plane"] is None else np.array(described["plane"], float)
    placement = Placement(
        tuple(header["shape"]),
        np.array(header["affine"], float),
        header["has_spacing"],
        header["nifti_fields"],
        instances=tuple(map(tuple, header.get("instances", ()))),
        itk_spacing=header.get("itk_spacing"),
    )
    return FileGrid(tuple(described["size"][::-1]), affine, bool(described["has_spacing"]), plane, placement)


def _itk_affine(affine: Floats) -> str:
    ndim = len(affine) - 1
    parameters = [*affine[:-1, :-1].ravel().tolist(), *affine[:-1, -1].tolist()]
    return (
        "#Insight Transform File V1.0\n#Transform 0\n"
        f"Transform: AffineTransform_double_{ndim}_{ndim}\n"
        f"Parameters: {' '.join(map(repr, parameters))}\n"
        f"FixedParameters:{' 0' * ndim}\n"
    )
