"""Points, landmarks and pins. In memory they are array indices; see docs/annotations.md for the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from medmrf.files.annotations.coordinates import from_voxels, from_world, to_lps
from medmrf.files.annotations.markups.read import is_markups, read_markups
from medmrf.files.annotations.markups.slicer import write_markups
from medmrf.files.annotations.markups.specimen import UNNAMED, Contour, Specimen
from medmrf.files.names import folded, safe_name
from medmrf.files.tables.spreadsheets import Row, is_table, read_table, write_table
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

VOXEL_COLUMNS = ("x", "y", "z")
WORLD_COLUMNS = ("x_mm", "y_mm", "z_mm")
COLUMNS = ("id", "structure", "index", "slice", *VOXEL_COLUMNS, *WORLD_COLUMNS)
# Voxel numbers and millimetres name the same point when they are this close; either may have been rounded.
AGREEMENT_VOXELS = 0.51
# A ten-thousandth of a voxel or millimetre is far below what any image resolves.
DECIMALS = 4


def is_points_file(path: str | Path) -> bool:
    return is_table(path) or is_markups(path)


def read_points(path: str | Path, grid: Grid, image: str | Path | None = None) -> Floats:
    """Return all points of a file, in the file's order."""
    path = Path(path)
    if is_markups(path):
        return np.concatenate(list(read_markups(path, grid, image).values()))
    return np.array([_Position.of(row).on(grid) for row in _point_rows(path)])


def read_landmarks(path: str | Path, grid: Grid, image: str | Path | None = None) -> dict[str, Floats]:
    """Return each structure's points in index order. `image` picks the specimen in a .tps file of several."""
    path = Path(path)
    if is_markups(path):
        return read_markups(path, grid, image)
    structures = _by_structure(path).items()
    return {name: np.array([position.on(grid) for position in positions]) for name, positions in structures}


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
    """Return, for each point of a table, the cells that are not coordinates. Other formats have none."""
    if not is_table(path):
        return []
    coordinates = (*VOXEL_COLUMNS, *WORLD_COLUMNS, "slice")
    return [{name: row[name] for name in row if name not in coordinates} for row in _point_rows(Path(path))]


def write_points(
    path: str | Path, indices: Floats, grid: Grid, columns: Sequence[Mapping[str, object]] = ()
) -> None:
    """Write voxel numbers and millimetres, after each point's other `columns` if there are any."""
    if _wants_markups(path):
        write_markups(path, {UNNAMED: indices}, grid)
        return
    cells = _coordinate_cells(indices, grid)
    rows = [{**other, **own} for other, own in zip(columns, cells, strict=True)] if columns else cells
    write_table(path, rows)


def write_landmarks(
    path: str | Path,
    landmarks: Mapping[str, Floats],
    grid: Grid,
    confidence: Mapping[str, Floats] | None = None,
) -> None:
    """Write a CSV table, or Slicer's markups if the name ends in .mrk.json."""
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
            if (point < -0.5).any() or (point > np.array(grid.shape) - 0.5).any():
                size = " × ".join(str(side) for side in grid.shape[::-1])
                raise InputError(f"{position.where}: {name} {index} is pinned outside the image of {size}")
        return pins


def read_pins(path: str | Path) -> Pins:
    cases: dict[str, dict[tuple[str, int], _Position]] = {}
    for row in read_table(path, required=("structure", "index"), optional=COLUMNS):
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

    @classmethod
    def of(cls, row: Row) -> "_Position":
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
        # ImageJ's results table has no z, and counts slices from 1.
        slice_index = row.number("slice") - 1 if len(sets[0]) == 2 and row.get("slice") else None
        return cls(sets[0], sets[1], slice_index, row.where)

    def on(self, grid: Grid) -> Floats:
        try:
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


def _point_rows(path: Path) -> list[Row]:
    rows = read_table(path, optional=COLUMNS)
    if not rows:
        raise InputError(f"{path}: it lists no points")
    return rows


def _by_structure(path: Path) -> dict[str, list[_Position]]:
    structures: dict[str, dict[int, _Position]] = {}
    spellings: dict[str, str] = {}
    for row in _point_rows(path):
        if row.get("structure") == "":
            raise InputError(f"{row.where}: the structure is not given")
        name = safe_name(row.get("structure", UNNAMED))
        name = spellings.setdefault(folded(name), name)
        points = structures.setdefault(name, {})
        index = row.whole_number("index") if "index" in row else len(points)
        if index in points:
            raise InputError(f"{row.where}: {name} has landmark {index} twice")
        points[index] = _Position.of(row)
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
