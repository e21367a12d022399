"""One frame's labels, carried to all frames of a series."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from medmrf.cohort.groupwise import Groupwise
from medmrf.cohort.motion import carried
from medmrf.files.annotations.truth import read_structures
from medmrf.files.images.time_series import Frames, write_frames
from medmrf.files.stored.outlines import structure_sizes
from medmrf.imaging.image import Grid, Image, LabelMap
from medmrf.runtime.errors import InputError

LABELS_FILE = "labels.nii.gz"


class FrameLabels(NamedTuple):
    labels: LabelMap
    values: dict[str, int]

    @classmethod
    def read(cls, path: Path, grid: Grid, names: Mapping[Any, str]) -> Self:
        masks, values = read_structures(path, grid, names or None)
        values = dict(values) or {name: value for value, name in enumerate(masks, 1)}
        labels = np.zeros(grid.shape, np.min_scalar_type(max(values.values(), default=0)))
        for name, value in values.items():
            if labels[masks[name]].any():
                raise InputError(f"{path}: {name} overlaps another structure, but labels cannot")
            labels[masks[name]] = value
        return cls(LabelMap(labels, grid), values)

    def write_carried(
        self, folder: Path, frames: Frames, found: Groupwise, source: int, rows: list[dict[str, Any]]
    ) -> list[str]:
        """Write each frame's labels, add their sizes to its row, and return the names of those columns."""
        start, columns = found.transform(source), {}

        def each_frame() -> Iterator[Image]:
            for number, row in enumerate(rows):
                if number not in found.fits:
                    yield self.labels.with_voxels(np.zeros_like(self.labels.voxels))
                    continue
                own = carried(self.labels, start, found.transform(number))
                masks = {name: own.voxels == value for name, value in self.values.items()}
                unit, sizes = structure_sizes(masks, frames.grid)
                columns.update({f"{name}_{unit}": round(size, 3) for name, size in sizes.items()})
                row.update(columns)
                yield own

        write_frames(
            folder / LABELS_FILE, each_frame(), len(frames), frames.times_s, self.labels.voxels.dtype
        )
        return list(columns)
