"""Points, landmarks and pins. In memory they are array indices; see docs/annotations.md for the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from medmrf.files.annotations.coordinates import (
    from_itk_world,
    from_voxels,
    from_world,
    is_inside,
    to_itk_world,
    to_lps,
)
from medmrf.files.annotations.markups.read import is_markups, read_markups
from medmrf.files.annotations.markups.slicer import write_markups
from medmrf.files.annotations.markups.specimen import UNNAMED, Contour, Specimen
from medmrf.files.names import name_key, safe_name
from medmrf.files.tables.spreadsheets import Row, is_table, read_table, write_table
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

VOXEL_COLUMNS = ("x", "y", "z")
WORLD_COLUMNS = ("x_mm", "y_mm", "z_mm")
COLUMNS = ("id", "structure", "index", "slice", "t", *VOXEL_COLUMNS, *WORLD_COLUMNS)
# ANTs gives millimetres under the names of our voxel numbers, and a time of zero.
ANTS_COLUMNS = ("x", "y", "z", "t")
# Voxel numbers and millimetres name the same point when they are this close; either may have been rounded.
AGREEMENT_VOXELS = 0.51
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
    return _indices([position for _, position in _point_rows(path)], grid)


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
    return {name: _indices(positions, grid) for name, positions in _by_structure(path).items()}


def read_written_points(path: Path) -> Specimen:
    """Return a table's points as they are written, which needs no image."""
    contours = []
    for name, positions in _by_structure(path).items():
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
    rows = _point_rows(Path(path))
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

    rows: Mapping[str, Mapping[tuple[str, int], "_Position"]] = field(default_factory=dict)

    @property
    def ids(self) -> list[str]:
        return list(self.rows)

    def only(self, case_id: str) -> "Pins":
        """Return the pins of one case."""
        return Pins({name: pins for name, pins in self.rows.items() if name in (case_id, "")})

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
    cases: dict[str, dict[tuple[str, int], _Position]] = {}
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
        pins[name, index] = _Position.of(row)
    return Pins(cases)


@dataclass(frozen=True)
class _Position:
    """One row's coordinates; either set may be empty."""

    voxel: tuple[float, ...]
    world: tuple[float, ...]
    slice_index: float | None
    where: str = field(repr=False, compare=False)
    is_ants: bool = field(default=False, repr=False)

    @classmethod
    def of(cls, row: Row, is_ants: bool = False) -> "_Position":
        sets = []
        for names in VOXEL_COLUMNS, WORLD_COLUMNS:
            given = (
                names if row.get(names[2]) else names[:2] if row.get(names[0]) or row.get(names[1]) else ()
            )
            if missing := [name for name in given if name not in row]:
                raise InputError(f"{row.where}: there is no column {missing[0]}")
            sets.append(tuple(row.number(name) for name in given))
        if not any(sets):
            raise InputError(
                f"{row.where}: a point needs x and y, or x_mm and y_mm, under a header that says so"
            )
        if is_ants and len(sets[0]) == 3:
            return cls((), sets[0], None, row.where, is_ants)
        # ImageJ's results table has no z, and counts slices from 1.
        slice_index = row.number("slice") - 1 if len(sets[0]) == 2 and row.get("slice") else None
        return cls(sets[0], sets[1], slice_index, row.where)

    def on(self, grid: Grid) -> Floats:
        try:
            if self.is_ants:
                return from_itk_world(np.array([self.world]), grid)[0]
            if self.world and not self.voxel and not grid.has_spacing:
                raise InputError("the point is in millimetres, but the image has no spacing; give x and y")
            voxel = (
                (*self.voxel, self.slice_index)
                if grid.ndim == 3 and self.slice_index is not None
                else self.voxel
            )
            found = [from_voxels(np.array([voxel]), grid)[0]] if voxel else []
            if self.world and grid.has_spacing:
                found.append(from_world(np.array([self.world]), grid)[0])
            if (apart := np.abs(found[0] - found[-1]).max()) > AGREEMENT_VOXELS:
                raise InputError(
                    f"x, y and x_mm, y_mm disagree by {apart:.3g} voxels; keep only the right set"
                )
        except InputError as error:
            raise InputError(f"{self.where}: {error}") from error
        return found[0]


def _point_rows(path: Path) -> list[tuple[Row, _Position]]:
    rows = read_table(path, optional=COLUMNS)
    if not rows:
        raise InputError(f"{path}: it lists no points")
    is_ants = all(_is_ants(row) for row in rows)
    return [(row, _Position.of(row, is_ants)) for row in rows]


def _is_ants(row: Row) -> bool:
    """Beside other millimetres, x, y and z are voxel numbers after all."""
    if not all(row.get(name) for name in ANTS_COLUMNS) or row["t"].strip("+-0.,"):
        return False
    pairs = zip(VOXEL_COLUMNS, WORLD_COLUMNS, strict=True)
    return all(row.number(plain) == row.number(mm) for plain, mm in pairs if row.get(mm))


def _indices(positions: Sequence[_Position], grid: Grid) -> Floats:
    """Refuse x, y and z that mostly miss the image, but would all lie in it in the other unit."""
    indices = np.array([position.on(grid) for position in positions])
    if is_inside(indices, grid).mean() >= 0.5 or not grid.has_spacing:
        return indices
    first = positions[0]
    if first.is_ants and is_inside(np.array([p.world[: grid.ndim][::-1] for p in positions]), grid).all():
        raise InputError(
            f"{first.where}: as ANTs' millimetres the points lie outside the image; "
            "if they are voxel numbers, remove the column t"
        )
    if (
        not any(position.world for position in positions)
        and is_inside(grid.to_index(indices[:, ::-1]), grid).all()
    ):
        raise InputError(
            f"{first.where}: as voxel numbers the points lie outside the image; "
            "if they are millimetres, name the columns x_mm, y_mm and z_mm"
        )
    return indices


def _by_structure(path: Path) -> dict[str, list[_Position]]:
    structures: dict[str, dict[int, _Position]] = {}
    spellings: dict[str, str] = {}
    for row, position in _point_rows(path):
        if row.get("structure") == "":
            raise InputError(f"{row.where}: the structure is not given")
        name = safe_name(row.get("structure", UNNAMED))
        name = spellings.setdefault(name_key(name), name)
        points = structures.setdefault(name, {})
        index = row.whole_number("index") if "index" in row else len(points)
        if index in points:
            raise InputError(f"{row.where}: {name} has landmark {index} twice")
        points[index] = position
    for name, points in structures.items():
        if max(points) - min(points) >= len(points):
            missing = min(index + 1 for index in points if index + 1 not in points)
            raise InputError(f"{path}: {name} lacks landmark {missing}")
    return {name: [points[index] for index in sorted(points)] for name, points in structures.items()}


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
