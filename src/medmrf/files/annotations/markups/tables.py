"""Tables of points: ours, ImageJ's results and ANTs' own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from medmrf.files.annotations.coordinates import (
    from_itk_world,
    from_voxels,
    from_world,
    is_inside,
)
from medmrf.files.annotations.markups.specimen import UNNAMED
from medmrf.files.names import name_key, safe_name
from medmrf.files.spreadsheets import Row, read_table
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError, blaming

VOXEL_COLUMNS = ("x", "y", "z")
WORLD_COLUMNS = ("x_mm", "y_mm", "z_mm")
COLUMNS = ("id", "structure", "index", "slice", "t", *VOXEL_COLUMNS, *WORLD_COLUMNS)
# ANTs gives millimetres under the names of our voxel numbers, and a time of zero.
ANTS_COLUMNS = ("x", "y", "z", "t")
# Voxel numbers and millimetres name the same point when they are this close; either may have been rounded.
AGREEMENT_VOXELS = 0.51


@dataclass(frozen=True)
class Position:
    """One row's coordinates; either set may be empty."""

    voxel: tuple[float, ...]
    world: tuple[float, ...]
    slice_index: float | None
    where: str = field(repr=False, compare=False)
    is_ants: bool = field(default=False, repr=False)
    is_imagej: bool = field(default=False, repr=False)

    @classmethod
    def of(cls, row: Row, is_ants: bool = False) -> "Position":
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
        return cls(
            sets[0], sets[1], slice_index, row.where, is_imagej=not row.header[0] and "X" in row.header
        )

    def on(self, grid: Grid) -> Floats:
        with blaming(self.where):
            return _alike_on([self], grid)[0]

    @property
    def form(self) -> tuple:
        return len(self.voxel), len(self.world), self.slice_index is None, self.is_ants


def _alike_on(positions: Sequence[Position], grid: Grid) -> Floats:
    """Return the indices of positions that are of one form."""
    first, world = positions[0], np.array([one.world for one in positions])
    if first.is_ants:
        return np.concatenate([from_itk_world(point[None], grid) for point in world])
    if first.world and not first.voxel and not grid.has_spacing:
        raise InputError("the point is in millimetres, but the image has no spacing; give x and y")
    has_slice = grid.ndim == 3 and first.slice_index is not None
    voxels = np.array([(*one.voxel, one.slice_index) if has_slice else one.voxel for one in positions])
    found = [from_voxels(voxels, grid)] if voxels.size else []
    if first.world and grid.has_spacing:
        found.append(from_world(world, grid))
    if (apart := np.abs(found[0] - found[-1]).max()) > AGREEMENT_VOXELS:
        raise InputError(f"x, y and x_mm, y_mm disagree by {apart:.3g} voxels; keep only the right set")
    return found[0]


def point_rows(path: Path) -> list[tuple[Row, Position]]:
    rows = read_table(path, optional=COLUMNS)
    if not rows:
        raise InputError(f"{path}: it lists no points")
    is_ants = all(_is_ants(row) for row in rows)
    return [(row, Position.of(row, is_ants)) for row in rows]


def _is_ants(row: Row) -> bool:
    """Beside other millimetres, x, y and z are voxel numbers after all."""
    if not all(row.get(name) for name in ANTS_COLUMNS) or row["t"].strip("+-0.,"):
        return False
    pairs = zip(VOXEL_COLUMNS, WORLD_COLUMNS, strict=True)
    return all(row.number(plain) == row.number(mm) for plain, mm in pairs if row.get(mm))


def indices_of(positions: Sequence[Position], grid: Grid) -> Floats:
    """Refuse x, y and z that mostly miss the image, but would all lie in it in the other unit."""
    try:
        indices = np.concatenate(
            [_alike_on(list(own), grid) for _, own in groupby(positions, lambda one: one.form)]
        )
    except InputError:
        indices = np.array([position.on(grid) for position in positions])  # This names the line.
    if positions[0].is_imagej and _may_be_calibrated(indices, grid):
        raise InputError(
            f"{positions[0].where}: ImageJ may have measured these in the image's units, not in pixels; "
            "save the selection as .roi or, if they are pixels, name the columns x and y"
        )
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


def _may_be_calibrated(indices: Floats, grid: Grid) -> bool:
    """Clicks give whole or half pixels. Other numbers may be millimetres or microns, if they fit."""
    points, spacing = indices[:, -2:], grid.spacing[-2:]
    if not grid.has_spacing or np.allclose(2 * points, np.rint(2 * points), rtol=0, atol=0.01):
        return False
    steps = (
        step for step in (spacing, 1000 * spacing) if not np.allclose(step, 1, atol=0.01) and step.max() < 10
    )
    return any((points / step <= grid.shape[-2:]).all() for step in steps)


def by_structure(path: Path) -> dict[str, list[Position]]:
    structures: dict[str, dict[int, Position]] = {}
    spellings: dict[str, str] = {}
    for row, position in point_rows(path):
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
