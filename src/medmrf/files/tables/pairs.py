"""The table of image pairs to register."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from medmrf.files.images.image_files import stem_of
from medmrf.files.names import check_ids, path_in
from medmrf.files.tables.spreadsheets import read_table
from medmrf.runtime.errors import InputError

TRUTH_COLUMNS = tuple(
    f"{side}_{kind}" for kind in ("mask", "points", "labels") for side in ("fixed", "moving")
)
TEXT_COLUMNS = ("id", "fixed_series", "moving_series")


@dataclass(frozen=True)
class PairFiles:
    """One row of a pair table. `columns` holds the cells that mean nothing to medmrf."""

    id: str
    fixed: Path
    moving: Path
    fixed_mask: Path | None = None
    moving_mask: Path | None = None
    fixed_points: Path | None = None
    moving_points: Path | None = None
    fixed_labels: Path | None = None
    moving_labels: Path | None = None
    fixed_series: str | None = None
    moving_series: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)


def is_pair_table(path: str | Path) -> bool:
    """Tell a table of pairs from a table of cases."""
    rows = [] if Path(path).is_dir() else read_table(path, optional=("id", "image", "fixed", "moving"))
    return bool(rows) and "image" not in rows[0] and ("fixed" in rows[0] or "moving" in rows[0])


def read_pair_table(path: str | Path) -> list[PairFiles]:
    """List the pairs. No image is opened, so a missing one fails only its own pair."""
    path = Path(path)
    known = ("fixed", "moving", *TEXT_COLUMNS, *TRUTH_COLUMNS)
    rows = read_table(path, required=("fixed", "moving"), optional=known)
    if not rows:
        raise InputError(f"{path}: the table lists no pairs")
    pairs = []
    for row in rows:
        fixed, moving = path_in(row, "fixed", path.parent), path_in(row, "moving", path.parent)
        if fixed is None or moving is None:
            raise InputError(f"{row.where}: the {'moving' if fixed else 'fixed'} image is not given")
        pairs.append(
            PairFiles(
                row.get("id") or f"{stem_of(fixed)}_{stem_of(moving)}",
                fixed,
                moving,
                **{column: path_in(row, column, path.parent) for column in TRUTH_COLUMNS},
                fixed_series=row.get("fixed_series") or None,
                moving_series=row.get("moving_series") or None,
                columns={name: cell for name, cell in row.items() if name not in known},
            )
        )
    check_ids((pair.id, row.where) for pair, row in zip(pairs, rows, strict=True))
    return pairs
