"""An open registration: both images on the fixed grid, the maps, and the points that guide it anew."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.batch.results.amending import Writer, copy_result
from medmrf.batch.results.recipes import read_recipe
from medmrf.batch.results.rows import paths_in
from medmrf.files.annotations.points import write_points
from medmrf.files.images.image_files import read_stored
from medmrf.files.overlays.comparisons import first_place, scales_of
from medmrf.files.overlays.views import VIEW_SIDE, View, window_of
from medmrf.files.stored.transforms import load_transform
from medmrf.files.tables.pair_truth import read_pair_points
from medmrf.files.tables.pairs import PairFiles
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import read_record
from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import resample
from medmrf.review.app.cases.case import OpenCase, pixels_of, shown_channel, windows_of
from medmrf.review.app.cases.fields import Fields
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import unwatched
from medmrf.runtime.threads import map_in_threads

GRID_LINES = 28
POINTS_A_LINE = 100


class OpenPair(OpenCase):
    """Each step of its history holds all the `guides` so far, as pairs of world points."""

    def __init__(self, out: Path, case_id: str) -> None:
        super().__init__(out, case_id)
        self.recipe = read_recipe(self.folder)
        self.pair = PairFiles(**self.recipe["pair"])
        # A template's pairs all moved it, so none can be registered again alone.
        self.template = read_record(out).get("template")
        self.pair = replace(self.pair, fixed=out / Path(self.template).name) if self.template else self.pair
        self.inputs = list(paths_in(self.pair))
        self._read_result()
        images = map_in_threads(lambda read: read(), [self.pair.read_fixed, self.pair.read_moving])
        self.grid = self.transform.fixed_grid
        # The transform's grids have any spacing that a table gave. A label map is shown as an image.
        self.fixed, self.moving = (
            Image(image.voxels, grid, image.channels)
            for image, grid in zip(images, (self.grid, self.transform.moving_grid), strict=True)
        )

    @property
    def guides(self) -> Floats:
        steps = self.history.done
        return np.reshape(steps[-1]["guides"] if steps else [], (-1, 2, self.grid.ndim))

    def result_folder(self) -> Path:
        head = self.history.state["head"]
        return self.history.path_of(head) if head else super().result_folder()

    def details(self) -> dict[str, Any]:
        cursor, guides, steps = np.array(first_place(self.grid)), self.guides, self.history.done
        views = self.views_through(cursor)
        count = 1 if self.moving.is_colour else self.moving.channel_count
        moving = [window_of([self.plane(view, "warped", n).T for view in views]) for n in range(count)]
        most_uncertain = window_of([self.plane(view, "uncertainty", 0) for view in views])[1]
        places = [guides[:, 0], self.transform.to_fixed(guides[:, 1])]
        return super().details() | {
            "cursor": cursor,
            "windows": {"fixed": windows_of(self.fixed, views), "moving": moving, "warped": moving},
            "channels": () if self.fixed.is_colour else self.fixed.channels,
            "scales": scales_of(most_uncertain, self.grid),
            "hasGrid": True,
            "takesGuides": not self.template,
            "guides": self.grid.to_index(np.stack(places, axis=1)),
            "hasNewGuides": bool(len(guides)) and steps[-1]["name"] != steps[-1]["head"],
            "canRestore": bool(len(guides)),
            "voxelsRevision": self.history.state["head"],
        }

    def plane(self, view: View, layer: str, channel: int) -> Array:
        if layer == "fixed":
            return pixels_of(shown_channel(self.fixed, channel), view)
        image = self.maps.get(layer) or shown_channel(self.moving, channel)
        return pixels_of(self._on_plane(image, view, layer == "warped"), view.at(0))

    def marks(self, view: View) -> Mapping[str, Any]:
        """Draw where a square grid on the fixed image goes, apart from the motion of the image as a whole."""
        stops = [np.arange(0, side + 1, VIEW_SIDE / GRID_LINES) for side in view.size]
        runs = [np.linspace(0, side, POINTS_A_LINE) for side in view.size]
        lines = np.concatenate(
            [np.stack(np.meshgrid(runs[0], stops[1]), -1), np.stack(np.meshgrid(runs[1], stops[0])[::-1], -1)]
        )
        indices = apply_affine(view.to_index(), lines.reshape(-1, 2))
        if view.axis is not None:
            indices = np.insert(indices, view.axis, view.through[view.axis], axis=1)
        moved = self.transform.to_moving(self.grid.to_world(indices))
        points = view.place(self.grid.to_index(apply_affine(np.linalg.inv(self.transform.affine), moved)))
        path = "".join(
            "M" + " ".join(map(str, line.tolist())) for line in points.round(1).reshape(len(lines), -1)
        )
        return {"index": view.through[0], "grid": path}

    def correct(self, given: Fields) -> None:
        history, tool, head = self.history, given.text("tool"), self.history.state["head"]
        if tool in ("undo", "redo"):
            if history.done if tool == "undo" else history.undone:
                history.move(-1 if tool == "undo" else 1)
        elif tool == "restore":
            history.add({"name": history.new_name(), "head": "", "guides": []}, absorbed=self.edited)
        elif (
            tool == "pair"
            and not self.template
            and (points := given.array("points")).shape == (2, self.grid.ndim)
        ):
            # The second point was clicked on the moving image as it is registered now.
            fixed, seen = self.grid.to_world(points)
            guides = [*self.guides.tolist(), [fixed.tolist(), self.transform.to_moving(seen).tolist()]]
            history.add({"name": history.new_name(), "head": head, "guides": guides})
        elif tool == "register" and len(self.guides):
            self._register(name := history.new_name())
            history.add({"name": name, "head": name, "guides": self.guides.tolist()}, absorbed=self.edited)
        else:
            raise InputError("a registration takes pairs of points, and is then run again")
        if history.state["head"] != head:
            self._read_result()

    def writer(self) -> Writer | None:
        return partial(_copied, self.result_folder()) if self.history.state["head"] else None

    def _on_plane(self, image: Image, view: View, is_warped: bool) -> Image:
        """Resample an image on one plane of the fixed grid, and nowhere else."""
        grid = self.grid
        if view.axis is not None:
            affine = grid.affine.copy()
            affine[:-1, -1] += view.through[view.axis] * affine[:-1, view.axis]
            grid = Grid(
                tuple(1 if axis == view.axis else size for axis, size in enumerate(grid.shape)), affine
            )
        through = self.transform.to_moving if is_warped else None
        return resample(image, grid, fill=math.nan, antialias=False, through=through)

    def _read_result(self) -> None:
        folder = self.result_folder()
        transform = load_transform(folder)
        maps = {name: read_stored(folder / f"{name}.nii.gz").voxels for name in ("jacobian", "uncertainty")}
        self.transform, grid = transform, transform.field_grid
        self.maps = {name: Image(voxels.reshape(grid.shape), grid) for name, voxels in maps.items()}

    def _register(self, name: str) -> None:
        """Run the pair's job again with these guides, beside any that it had, into a step's folder."""
        from medmrf.batch.pair_job import PairJob
        from medmrf.registration.options import RegistrationOptions

        grids, guides, earlier = (self.grid, self.moving.grid), self.guides, self.recipe.get("guide", ())
        if "points" in earlier:
            guides = np.concatenate([np.stack(read_pair_points(self.pair, *grids) or (), axis=1), guides])
        record: dict[str, Any] = {}
        with Gate(self.inputs).folder(self.history.path_of(name), record) as fresh:
            files = fresh / "guide_fixed.csv", fresh / "guide_moving.csv"
            for path, points, grid in zip(files, guides.swapaxes(0, 1), grids, strict=True):
                write_points(path, grid.to_index(points), grid)
            pair = replace(self.pair, fixed_points=files[0], moving_points=files[1])
            options = RegistrationOptions(**self.recipe["options"])
            job = PairJob.of(pair, options, self.recipe["start"], [*earlier, "points"])
            record["values"] = dict(job.perform(fresh, unwatched))


def _copied(source: Path, folder: Path) -> Mapping[str, Any]:
    copy_result(source, folder)
    return dict(read_record(source)["values"])
