"""The table of cases: images with their truth."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from medmrf.files.annotations.points import read_landmarks, read_points
from medmrf.files.annotations.truth import Structures, read_mask, read_structures
from medmrf.files.images.image_files import read_image, stem_of
from medmrf.files.names import check_ids, folded, path_in, safe_name
from medmrf.files.tables.datasets import is_dataset, read_dataset_folder
from medmrf.files.tables.spreadsheets import Row, read_table
from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

COLUMNS = ("id", "image", "patient", "patient_id", "series", "spacing_mm", "landmarks", "labels")
PREFIXES = ("mask:", "landmarks:")


@dataclass(frozen=True)
class CaseFiles:
    """One row of a case table.

    `masks` and `contours` give one file a structure, and `names` names the values in `labels`.
    `columns` holds the cells that mean nothing to medmrf.
    """

    id: str
    image: Path
    patient: str = ""
    series: str | None = None
    landmarks: Path | None = None
    labels: Path | None = None
    masks: Mapping[str, Path] = field(default_factory=dict)
    contours: Mapping[str, Path] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    spacing_mm: tuple[float, ...] | None = None

    @property
    def has_truth(self) -> bool:
        return bool(self.landmarks or self.labels or self.masks or self.contours)

    def read_image(self) -> Image:
        return read_image(self.image, series=self.series, spacing_mm=self.spacing_mm)

    def load(self) -> Case:
        """Read the image and its truth."""
        try:
            image = self.read_image()
            landmarks = read_landmarks(self.landmarks, image.grid, self.image) if self.landmarks else {}
            landmarks |= {
                name: read_points(path, image.grid, self.image) for name, path in self.contours.items()
            }
            _check_inside(landmarks, image.grid)
            masks, label_values = self._structures(image.grid)
        except InputError as error:
            raise InputError(f"case {self.id}: {error}") from error
        return Case(image, landmarks, masks, label_values, self.id, self.patient)

    def _structures(self, grid: Grid) -> Structures:
        masks, values = read_structures(self.labels, grid, self.names) if self.labels else ({}, {})
        masks |= {name: read_mask(path, grid, name) for name, path in self.masks.items()}
        # Further masks may overlap the label map's, so one map can no longer hold them all.
        return Structures(masks, {} if self.masks else values)


def read_case_table(
    path: str | Path, names: Mapping[int, str] | str | None = None, *, channel: str | int | None = None
) -> list[CaseFiles]:
    """List the cases of a table, or of an nnU-Net or Decathlon folder, whose `channel` is then used.

    `names` names label values, as a mapping or as in `1=rv,2=myo`. No image is opened.
    """
    path = Path(path)
    names = parse_names(names) if isinstance(names, str) else dict(names or {})
    if is_dataset(path):
        listed, own_names = read_dataset_folder(path, channel)
        check_ids((case.id, str(case.labels)) for case in listed)
        return [
            CaseFiles(c.id, c.image, series=c.volume, labels=c.labels, names=own_names | names)
            for c in listed
        ]
    if path.is_dir():
        raise InputError(f"{path}: it is a folder without a dataset.json; give a table of cases")
    rows = read_table(path, required=("image",), optional=COLUMNS + PREFIXES)
    if not rows:
        raise InputError(f"{path}: the table lists no cases")
    cases = [_case(row, path.parent, names) for row in rows]
    check_ids((case.id, row.where) for case, row in zip(cases, rows, strict=True))
    # One patient typed in two ways must still stay within one fold.
    spellings: dict[str, str] = {}
    return [dataclasses.replace(c, patient=spellings.setdefault(folded(c.patient), c.patient)) for c in cases]


def load_for_training(files: Iterable[CaseFiles]) -> list[Case]:
    """Load cases and refuse what cannot be learnt from. A value that one label map lacks is absent there."""
    cases: list[Case] = []
    for listed in files:
        case = listed.load()
        if listed.labels and not any(mask.any() for mask in case.masks.values()):
            raise InputError(f"case {case.id}: {listed.labels}: the label map is empty")
        if case.image.voxels.dtype.kind == "f" and not np.isfinite(case.image.voxels).all():
            raise InputError(f"case {case.id}: {listed.image}: some voxels are NaN or infinite")
        if cases and case.image.ndim != cases[0].image.ndim:
            raise InputError(
                f"case {case.id}: {listed.image} is {case.image.ndim}D, "
                f"but case {cases[0].id} is {cases[0].image.ndim}D"
            )
        cases.append(case)
    values = dict(
        sorted({pair for case in cases for pair in case.label_values.items()}, key=lambda p: p[::-1])
    )
    return [_with_values(case, values) if case.label_values else case for case in cases]


def parse_names(text: str) -> dict[int, str]:
    """Read `1=rv,2=myo`."""
    names: dict[int, str] = {}
    for entry in filter(str.strip, text.replace(";", ",").split(",")):
        value, _, name = (part.strip() for part in entry.partition("="))
        if not value.isdecimal() or not name:
            raise InputError(f"names: {entry.strip()!r} is not of the form VALUE=NAME, as in 1=rv,2=myo")
        if int(value) in names or folded(name) in map(folded, names.values()):
            raise InputError(f"names: {entry.strip()!r} repeats a value or a name")
        names[int(value)] = name
    return names


def _check_inside(landmarks: Mapping[str, Floats], grid: Grid) -> None:
    """An organ may run off the edge, but landmarks that mostly do were drawn on another image or scale."""
    points = np.concatenate([np.empty((0, grid.ndim)), *landmarks.values()])
    outside = int(((points < -1) | (points > grid.shape)).any(axis=1).sum())
    if 2 * outside > len(points):
        size = " × ".join(str(side) for side in grid.shape[::-1])
        raise InputError(f"{outside} of its {len(points)} landmarks lie outside its image of {size}")


def _spacing(row: Row) -> tuple[float, ...] | None:
    """Read `0.7` or `0.7 x 0.7 x 2`. No spacing has thousands, so a comma is a decimal mark."""
    cell = row.get("spacing_mm", "")
    try:
        return (
            tuple(float(part) for part in re.split(r"[x×\s]+", cell.lower().replace(",", ".")) if part)
            or None
        )
    except ValueError as error:
        raise InputError(
            f"{row.where}: spacing_mm is {cell!r}, but must be like 0.7 or 0.7 x 0.7 x 2"
        ) from error


def _with_values(case: Case, values: Mapping[str, int]) -> Case:
    absent = np.zeros(case.image.grid.shape, bool)
    masks = {name: case.masks.get(name, absent) for name in values}
    return dataclasses.replace(case, masks=masks, label_values=values)


def _case(row: Row, folder: Path, names: Mapping[int, str]) -> CaseFiles:
    image = path_in(row, "image", folder)
    if image is None:
        raise InputError(f"{row.where}: the image is not given")
    return CaseFiles(
        id=row.get("id") or stem_of(image),
        image=image,
        patient=row.get("patient") or row.get("patient_id", ""),
        series=row.get("series") or None,
        landmarks=path_in(row, "landmarks", folder),
        labels=path_in(row, "labels", folder),
        masks=_by_structure(row, "mask:", folder),
        contours=_by_structure(row, "landmarks:", folder),
        names=names,
        spacing_mm=_spacing(row),
        columns={name: row[name] for name in row if name not in COLUMNS and not name.startswith(PREFIXES)},
    )


def _by_structure(row: Row, prefix: str, folder: Path) -> dict[str, Path]:
    columns = {column: safe_name(column.removeprefix(prefix)) for column in row if column.startswith(prefix)}
    if prefix in columns or len(set(map(folded, columns.values()))) < len(columns):
        raise InputError(
            f"{row.where}: each {prefix}NAME column needs its own name, whatever the letter case"
        )
    return {name: path for column, name in columns.items() if (path := path_in(row, column, folder))}
