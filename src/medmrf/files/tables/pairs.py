"""The table of image pairs to register."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from medmrf.files.images.image_files import stem_of
from medmrf.files.names import check_ids, folded, path_in
from medmrf.files.spreadsheets import Row, read_table
from medmrf.files.tables.channels import image_cells, read_channels
from medmrf.files.tables.datasets import is_dataset
from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError

TRUTH_COLUMNS = tuple(
    f"{side}_{kind}" for kind in ("mask", "points", "labels") for side in ("fixed", "moving")
)
COLUMNS = ("id", "fixed", "moving", "fixed_series", "moving_series", *TRUTH_COLUMNS)
PREFIXES = ("fixed:", "moving:")


@dataclass(frozen=True)
class PairFiles:
    """One row of a pair table.

    `fixed_channels` and `moving_channels` have one file a channel, the first of them being `fixed` or
    `moving`. `columns` holds the cells that mean nothing to medmrf.
    """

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
    fixed_channels: Mapping[str, Path] = field(default_factory=dict)
    moving_channels: Mapping[str, Path] = field(default_factory=dict)

    def read_fixed(self) -> Image:
        return read_channels(self.fixed, self.fixed_channels, series=self.fixed_series)

    def read_moving(self) -> Image:
        return read_channels(self.moving, self.moving_channels, series=self.moving_series)


def is_pair_table(path: str | Path) -> bool:
    """Tell a table of pairs from a table of cases."""
    known = ("id", "image", "image:", "fixed", "moving", *PREFIXES)
    rows = [] if is_dataset(path) or Path(path).is_dir() else read_table(path, optional=known)
    heads = {column.partition(":")[0] for row in rows[:1] for column in row}
    return "image" not in heads and bool(heads & {"fixed", "moving"})


def read_pair_table(path: str | Path) -> list[PairFiles]:
    """List the pairs of a table. No image is opened, so a missing one fails only its own pair.

    Parameters
    ----------
    path : str or Path
        A table with `fixed` and `moving`, or with `fixed:NAME` and `moving:NAME` for each channel.

    Returns
    -------
    list of PairFiles
        Each has an attribute for each known column, `read_fixed()` and `read_moving()`.
    """
    path = Path(path)
    rows = read_table(path, required=("fixed", "moving"), optional=COLUMNS + PREFIXES)
    if not rows:
        raise InputError(f"{path}: the table lists no pairs")
    pairs = [_pair(row, path.parent) for row in rows]
    check_ids((pair.id, row.where) for pair, row in zip(pairs, rows, strict=True))
    return pairs


def _pair(row: Row, folder: Path) -> PairFiles:
    (fixed, own), (moving, other) = image_cells(row, "fixed", folder), image_cells(row, "moving", folder)
    if own and other and len(own) + len(other) > 2:
        spelt = {folded(name): name for name in own}
        other = {spelt.get(folded(name), name): file for name, file in other.items()}
        if odd := sorted(own.keys() ^ other.keys()):
            raise InputError(
                f"{row.where}: the {'moving' if odd[0] in own else 'fixed'} image lacks the channel {odd[0]}"
            )
    return PairFiles(
        row.get("id") or f"{stem_of(fixed)}_{stem_of(moving)}",
        fixed,
        moving,
        **{column: path_in(row, column, folder) for column in TRUTH_COLUMNS},
        fixed_series=row.get("fixed_series") or None,
        moving_series=row.get("moving_series") or None,
        columns={name: row[name] for name in row if name not in COLUMNS and not name.startswith(PREFIXES)},
        fixed_channels=own,
        moving_channels=other,
    )
