"""Points, landmarks and pins. In memory they are array indices; see docs/annotations.md for the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from medmrf.files.annotations.coordinates import (
    is_inside,
    to_itk_world,
    to_lps,
)
from medmrf.files.annotations.markups.read import is_markups, read_markups
from medmrf.files.annotations.markups.slicer import write_markups
from medmrf.files.annotations.markups.specimen import UNNAMED, Contour, Specimen
from medmrf.files.annotations.markups.tables import (
    ANTS_COLUMNS,
    COLUMNS,
    VOXEL_COLUMNS,
    WORLD_COLUMNS,
    Position,
    by_structure,
    indices_of,
    point_rows,
)
from medmrf.files.spreadsheets import is_table, read_table, write_table
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

# A ten-thousandth of a voxel or millimetre is far below what any image resolves.
DECIMALS = 4


def is_points_file(path: str | Path) -> bool:
    return is_table(path) or is_markups(path)


def read_points(path: str | Path, grid: Grid, image: str | Path | None = None) -> Floats:
    """Read all points of a file, in the file's order.

    Parameters
    ----------
    path : str or Path
        A table of points, or another program's landmark file.
    grid : Grid
        The grid of the image that the points belong to.
    image : str or Path, optional
        That image's path, which picks the specimen in a `.tps` file of several.

    Returns
    -------
    ndarray of shape (points, ndim)
        Indices of `grid`.
    """
    path = Path(path)
    if is_markups(path):
        return np.concatenate(list(read_markups(path, grid, image).values()))
    return indices_of([position for _, position in point_rows(path)], grid)


def read_landmarks(path: str | Path, grid: Grid, image: str | Path | None = None) -> dict[str, Floats]:
    """Read each structure's points, in index order.

    Parameters
    ----------
    path : str or Path
        A table with the columns `structure` and `index`, or another program's landmark file.
    grid : Grid
        The grid of the image that the points belong to.
    image : str or Path, optional
        That image's path, which picks the specimen in a `.tps` file of several.

    Returns
    -------
    dict of str to ndarray of shape (points, ndim)
        Indices of `grid`.

    Examples
    --------
    >>> grid = medmrf.Grid.upright((20, 30), spacing_mm=0.5)
    >>> medmrf.write_landmarks("points.csv", {"apex": np.array([[4, 10]])}, grid)
    >>> medmrf.read_landmarks("points.csv", grid)["apex"].tolist()
    [[4.0, 10.0]]
    """
    path = Path(path)
    if is_markups(path):
        return read_markups(path, grid, image)
    return {name: indices_of(positions, grid) for name, positions in by_structure(path).items()}


def read_written_points(path: Path) -> Specimen:
    """Return a table's points as they are written, which needs no image."""
    contours = []
    for name, positions in by_structure(path).items():
        if all(len(position.voxel) == len(positions[0].voxel) > 0 for position in positions):
            contours.append(Contour(name, np.array([p.voxel for p in positions]), "pixel centres from 0"))
        elif all(len(position.world) == len(positions[0].world) for position in positions):
            contours.append(Contour(name, np.array([p.world for p in positions]), "LPS"))
        else:
            raise InputError(f"{path}: the rows of {name} do not all fill the same coordinates")
    return Specimen(contours)


def read_point_columns(path: str | Path) -> list[dict[str, str]]:
    """Return the cells beside each point of a table. ANTs' x, y and z stay, to be written as they were."""
    if not is_table(path):
        return []
    rows = point_rows(Path(path))
    dropped = (*WORLD_COLUMNS, "slice", *(() if rows[0][1].is_ants else VOXEL_COLUMNS))
    return [{name: row[name] for name in row if name not in dropped} for row, _ in rows]


def write_points(
    path: str | Path, indices: Floats, grid: Grid, columns: Sequence[Mapping[str, object]] = ()
) -> None:
    """Write points as voxel numbers and millimetres.

    Parameters
    ----------
    path : str or Path
        A CSV table, or 3D Slicer's markups if the name ends in `.mrk.json`.
    indices : array of shape (points, ndim)
        The points, as indices of `grid`.
    grid : Grid
        The grid of their image.
    columns : sequence of mappings, optional
        Further cells for each point. Where they are ANTs' `x`, `y`, `z` and `t`, those get millimetres.
    """
    if _wants_markups(path):
        write_markups(path, {UNNAMED: indices}, grid)
        return
    cells = _coordinate_cells(indices, grid)
    if columns and set(ANTS_COLUMNS) <= set(columns[0]):
        world = to_itk_world(np.reshape(indices, (-1, grid.ndim)), grid).round(DECIMALS) + 0.0
        cells = [dict(zip(VOXEL_COLUMNS + WORLD_COLUMNS, 2 * point, strict=True)) for point in world.tolist()]
    rows = [{**other, **own} for other, own in zip(columns, cells, strict=True)] if columns else cells
    write_table(path, rows)


def write_landmarks(
    path: str | Path,
    landmarks: Mapping[str, Floats],
    grid: Grid,
    confidence: Mapping[str, Floats] | None = None,
) -> None:
    """Write each structure's points.

    Parameters
    ----------
    path : str or Path
        A CSV table, or 3D Slicer's markups if the name ends in `.mrk.json`.
    landmarks : mapping of str to array of shape (points, ndim)
        The points, as indices of `grid`.
    grid : Grid
        The grid of their image.
    confidence : mapping of str to array, optional
        A value for each point, which a table gets as a further column.
    """
    if _wants_markups(path):
        write_markups(path, landmarks, grid)
        return
    rows = []
    for name, indices in landmarks.items():
        for index, cells in enumerate(_coordinate_cells(indices, grid)):
            rows.append({"structure": name, "index": index, **cells})
            if confidence is not None:
                rows[-1]["confidence"] = round(float(confidence[name][index]), DECIMALS)
    write_table(path, rows)


@dataclass(frozen=True)
class Pins:
    """Landmarks that the user has fixed, by case. Pins without an `id` column are under the empty ID."""

    rows: Mapping[str, Mapping[tuple[str, int], Position]] = field(default_factory=dict)

    def for_case(self, case_id: str, grid: Grid) -> dict[tuple[str, int], Floats]:
        """Return the position of each pinned (structure, index), which must lie inside the image."""
        pins = {}
        for (name, index), position in self.rows.get(case_id, self.rows.get("", {})).items():
            point = pins[name, index] = position.on(grid)
            if not is_inside(point, grid):
                size = " × ".join(str(side) for side in grid.shape[::-1])
                raise InputError(f"{position.where}: {name} {index} is pinned outside the image of {size}")
        return pins


def read_pins(path: str | Path) -> Pins:
    """Read landmarks that the user has fixed.

    Parameters
    ----------
    path : str or Path
        A table of `structure`, `index` and coordinates, with an `id` where there are several cases.

    Returns
    -------
    Pins
        Its `for_case(id, grid)` gives the `pins` of `Model.segment`.
    """
    cases: dict[str, dict[tuple[str, int], Position]] = {}
    for row in read_table(path, required=("structure", "index"), optional=COLUMNS):
        # A row with only an ID says that the case has no pins.
        if row.get("id") and not any(row.get(column) for column in COLUMNS[1:]):
            cases.setdefault(row["id"], {})
            continue
        for column in "id", "structure":
            if row.get(column) == "":
                raise InputError(f"{row.where}: the {column} is not given")
        pins = cases.setdefault(row.get("id", ""), {})
        name, index = row["structure"], row.whole_number("index")
        if (name, index) in pins:
            raise InputError(f"{row.where}: {name} {index} is pinned twice")
        pins[name, index] = Position.of(row)
    return Pins(cases)


def _wants_markups(path: str | Path) -> bool:
    if is_markups(path) and Path(path).suffix.lower() != ".json":
        raise InputError(f"{path}: points are written as .csv or .mrk.json")
    return is_markups(path)


def _coordinate_cells(indices: Floats, grid: Grid) -> list[dict[str, object]]:
    indices = np.asarray(indices, float).reshape(-1, grid.ndim)
    world = to_lps(indices, grid)
    names = VOXEL_COLUMNS[: grid.ndim] + WORLD_COLUMNS[: world.shape[1]]
    table = np.hstack([indices[:, ::-1], world if grid.has_spacing else np.full_like(world, np.nan)])
    return [dict(zip(names, row, strict=True)) for row in (table.round(DECIMALS) + 0.0).tolist()]
