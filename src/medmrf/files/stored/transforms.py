"""Transforms on disk: `field.nrrd` for any program built on ITK, and `result.json` with the rest."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.files.atomic import replacing_file
from medmrf.files.images.placement import FileGrid, Placement
from medmrf.files.jsontext import to_json
from medmrf.files.limits import MAX_TEXT_BYTES, check_bytes, check_voxel_count
from medmrf.files.reading import reading
from medmrf.imaging.image import Grid
from medmrf.registration.transform import Transform, checked_affine
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

FORMAT, FORMAT_VERSION = "medmrf-transform", 1
RESULT_FILE, FIELD_FILE, AFFINE_FILE = "result.json", "field.nrrd", "affine.tfm"
TRANSFORM_FILES = (RESULT_FILE, FIELD_FILE, AFFINE_FILE)
GRIDS = ("fixed_grid", "moving_grid", "field_grid")
ITK_TRANSFORM_ENDINGS = (".tfm", ".txt", ".mat", ".h5", ".hdf5")


def save_transform(
    transform: Transform, folder: str | Path, more: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Write a transform into a folder, and return what `result.json` holds. `more` is added to that."""
    folder = Path(folder)
    result: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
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
            "levels": [asdict(level) for level in findings.levels],
        }
    result |= {**(more or {}), "affine": transform.affine}
    result |= {name: _describe(getattr(transform, name)) for name in GRIDS}
    # The description lands last, and nothing lands unless all three could be written.
    with (
        replacing_file(folder / RESULT_FILE) as description,
        replacing_file(folder / AFFINE_FILE) as affine,
        replacing_file(folder / FIELD_FILE) as field,
    ):
        _write_field(field, transform.field, transform.field_grid)
        affine.write_text(_itk_affine(transform.affine))
        description.write_text(to_json(result, indent=2))
    return result


def load_transform(path: str | Path) -> Transform:
    """Read the folder that `register` wrote, given by its name or by one of its files."""
    path = Path(path)
    folder = path.parent if path.name in (RESULT_FILE, FIELD_FILE) else path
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
    with reading(folder / FIELD_FILE, "a displacement field"):
        return Transform(fixed, moving, affine, field_grid, _read_field(folder / FIELD_FILE, field_grid))


def files_of_transform(path: Path) -> list[Path]:
    """Return the files that a transform is read from."""
    if not path.is_dir() and path.name not in (RESULT_FILE, FIELD_FILE):
        return [path]
    folder = path if path.is_dir() else path.parent
    return [folder / name for name in TRANSFORM_FILES if (folder / name).exists()]


def read_start(path: str | Path) -> Transform | Floats:
    """Read a transform to start from: an earlier result, or a linear transform in one of ITK's formats."""
    path = Path(path)
    if path.is_dir() or path.name in (RESULT_FILE, FIELD_FILE):
        return load_transform(path)
    with reading(path, "an ITK transform"):
        if path.suffix.lower() not in ITK_TRANSFORM_ENDINGS:
            raise InputError(
                f"a start is a folder of results or an ITK transform ({', '.join(ITK_TRANSFORM_ENDINGS)})"
            )
        import SimpleITK as sitk

        transform = sitk.ReadTransform(str(path))
        if not transform.IsLinear():
            raise InputError("only a rigid or affine ITK transform can be a start")
        ndim = transform.GetDimension()
        origin, *ends = np.array(
            [transform.TransformPoint(point) for point in np.eye(ndim + 1, ndim, -1).tolist()]
        )
        affine = np.eye(ndim + 1)
        affine[:-1, :-1], affine[:-1, -1] = (ends - origin).T, origin
        return checked_affine(affine, ndim, "the transform")


def _describe(grid: Grid) -> dict[str, Any]:
    """Give the grid in ITK's terms, and its file's header, so that warped images are stored as it was."""
    return {
        "size": grid.shape[::-1],
        "spacing": grid.spacing[::-1],
        "origin": grid.affine[:-1, -1],
        "direction": (grid.affine[:-1, :-1] / grid.spacing)[:, ::-1].ravel(),
        "has_spacing": grid.has_spacing,
        "plane": grid.plane,
        "header": asdict(Placement.of(grid)),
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
    )
    return FileGrid(tuple(described["size"][::-1]), affine, bool(described["has_spacing"]), plane, placement)


def _write_field(path: Path, field: Floats, grid: Grid) -> None:
    """Write the field as it lies in memory: the libraries would first copy its gigabytes."""

    def vector(values: Floats) -> str:
        return f"({','.join(map(repr, values.tolist()))})"

    header = [
        "NRRD0004",
        "type: float",
        f"dimension: {grid.ndim + 1}",
        "space: left-posterior-superior" if grid.ndim == 3 else "space dimension: 2",
        f"sizes: {' '.join(map(str, field.shape[::-1]))}",
        f"space directions: none {' '.join(map(vector, grid.affine[:-1, :-1].T[::-1]))}",
        f"kinds: vector{' domain' * grid.ndim}",
        "endian: little",
        "encoding: raw",
        f"space origin: {vector(grid.affine[:-1, -1])}",
    ]
    with path.open("wb") as file:
        file.write("\n".join([*header, "", ""]).encode())
        file.write(np.ascontiguousarray(field, "<f4").data)


def _read_field(path: Path, grid: Grid) -> Floats:
    import nrrd

    with path.open("rb") as file:
        header = nrrd.read_header(file)
        check_voxel_count(grid.shape)
        if (
            tuple(header["sizes"]) != (grid.ndim, *grid.shape[::-1])
            or "data file" in header
            or "datafile" in header
        ):
            raise InputError(f"it is not the field that {RESULT_FILE} describes")
        return np.ascontiguousarray(nrrd.read_data(header, file, index_order="C"), np.float32)


def _itk_affine(affine: Floats) -> str:
    ndim = len(affine) - 1
    parameters = [*affine[:-1, :-1].ravel().tolist(), *affine[:-1, -1].tolist()]
    return (
        "#Insight Transform File V1.0\n#Transform 0\n"
        f"Transform: AffineTransform_double_{ndim}_{ndim}\n"
        f"Parameters: {' '.join(map(repr, parameters))}\n"
        f"FixedParameters:{' 0' * ndim}\n"
    )
