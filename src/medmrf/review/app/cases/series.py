"""An open result of `motion`: each frame as recorded and at rest, against the mean."""

import math
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.batch.results.recipes import read_recipe
from medmrf.files.images.image_files import read_image
from medmrf.files.images.time_series import Frames, read_frames
from medmrf.files.overlays.comparisons import first_place
from medmrf.files.overlays.views import View
from medmrf.files.spreadsheets import read_table
from medmrf.files.stored.outlines import read_result
from medmrf.imaging.image import Image
from medmrf.review.app.cases.case import OpenCase, windows_of
from medmrf.runtime.arrays import Array

# A series of up to this many voxels is read whole. Of a longer one, each frame is read when it is asked for.
MOST_HELD_VOXELS = 100_000_000
FRAMES_REMEMBERED = 4


class OpenSeries(OpenCase):
    """The viewer's channel is the frame."""

    def __init__(self, out: Path) -> None:
        super().__init__(out, "")
        given = read_recipe(out)["case"]
        recorded = read_frames(given["image"], series=given["series"], channel=given.get("channel"))
        self.frames = {"moving": _reader(recorded), "warped": _reader(read_frames(out / "corrected.nii.gz"))}
        self.grid, self.inputs = recorded.grid, [given["image"]]
        self.mean = Image(read_image(out / "mean.nii.gz").voxels.reshape(self.grid.shape), self.grid)
        self.rows = read_table(out / "motion.csv", required=("frame",))

    def details(self) -> dict[str, Any]:
        cursor = np.array(first_place(self.grid))
        views = self.views_through(cursor)
        steps = [float(row.get("framewise_displacement") or 0) for row in self.rows]
        own = windows_of(self.frames["warped"](0), views)
        return super().details() | {
            "cursor": cursor,
            "windows": {"fixed": windows_of(self.mean, views), "moving": own, "warped": own},
            "firstChannel": int(np.argmax(steps)),
            "frames": [
                {"displacement": step, "trouble": row.get("error") or row.get("review_reasons", "")}
                for row, step in zip(self.rows, steps, strict=True)
            ],
            "unit": read_result(self.folder)["unit"],
        }

    def plane(self, view: View, layer: str, channel: int) -> Array:
        image = self.frames[layer](channel % len(self.rows)) if layer in self.frames else self.mean
        return view.cut(image.voxels)


def _reader(frames: Frames) -> Callable[[int], Image]:
    if len(frames) * math.prod(frames.grid.shape) <= MOST_HELD_VOXELS:
        return list(frames).__getitem__
    return lru_cache(FRAMES_REMEMBERED)(frames.__getitem__)
