"""An open result of `segment`: its image, masks, landmarks and truth, and the model that solves it again."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, cast

import numpy as np
from threadpoolctl import threadpool_limits

from medmrf.batch.results.amending import Writer
from medmrf.batch.results.recipes import read_recipe
from medmrf.batch.results.reviews import write_durably
from medmrf.batch.results.rows import paths_in
from medmrf.batch.running.failures import explain
from medmrf.evaluation.outlines import Vocabulary
from medmrf.files.overlays.views import View, svg_path
from medmrf.files.stored.outlines import read_result, structure_sizes
from medmrf.files.tables.case_files import CaseFiles
from medmrf.imaging.case import Case, LabelMasks
from medmrf.imaging.image import Image
from medmrf.review.app.cases.case import OpenCase, pixels_of, shown_channel, windows_of
from medmrf.review.app.cases.fields import Fields
from medmrf.review.app.cases.models import CaseModel
from medmrf.review.app.cases.results import (
    packed,
    read_arrays,
    read_change,
    read_label_map,
    read_masks,
    write_corrected,
)
from medmrf.review.app.cases.surfaces import surfaces_of
from medmrf.review.corrections.correction import Correction, load_kernels
from medmrf.review.corrections.doubt import most_doubtful, places_of
from medmrf.review.corrections.edits import Change, Edit, Tool
from medmrf.runtime.arrays import Array, Bools, Ints
from medmrf.runtime.errors import InputError

# The model looks at a picture, or at a volume of up to this many voxels, as soon as it is opened. A larger
# one takes it seconds, so that waits for the first correction.
MOST_VOXELS_UNASKED = 1_500_000
# Air, in Hounsfield units. Nothing but a CT holds much of it, and it would wash the soft tissue out.
AIR, SOFT_TISSUE = -900, (-160.0, 240.0)
IMAGE_FIELDS = ("image", "series", "spacing_mm", "channels", "channel_names")


class OpenOutline(OpenCase):
    """`scored` is the case's row in the table of `evaluate`. `thinker` runs the model in the background."""

    def __init__(
        self, out: Path, case_id: str, scored: CaseFiles | None, thinker: Executor, may_write: bool
    ) -> None:
        super().__init__(out, case_id)
        first, self.notices = self.result_folder(), list[str]()
        with ThreadPoolExecutor(2) as readers:
            labels = readers.submit(read_label_map, first)
            recipe = read_recipe(self.folder)
            self.files, self.settings, self.result = (
                CaseFiles(**recipe["case"]),
                recipe["settings"],
                read_result(first),
            )
            image, truth = self._read(scored)
        self.grid, self.inputs, self.thinker = image.grid, list(paths_in([self.files, scored])), thinker
        self.model = CaseModel(self.folder, self.settings, self.files, image)
        shapeless = frozenset(name for name, kind in self.result.get("kinds", {}).items() if kind == "free")
        masks = read_masks(first, self.grid, labels.result())
        self.correction = Correction(image, masks, read_arrays(first, self.grid), shapeless, self.model.costs)
        self.first_sizes = (
            self.result["sizes"]
            if not self.edited and first == self.folder
            else structure_sizes(masks, self.grid)[1]
        )
        for step in self.history.done:
            self.correction.repeat(read_change(self.history.path_of(step["name"])))
        if first != self.folder and not self.edited.items() <= self.history.state["absorbed"].items():
            change = self.correction.become(
                read_masks(self.folder, self.grid), read_arrays(self.folder, self.grid)
            )
            if may_write:
                self._record(change, is_written=self.history.state["is_written"])
        curves = tuple(name for name in self.result["structures"] if name not in masks)
        self._truth = truth and _cutter(truth, Vocabulary(tuple(masks), curves, self.result["label_values"]))
        self._traced: dict[tuple[str, str, str], tuple[Bools, str]] = {}
        self.cursor = most_doubtful(self.correction, self.result.get("expected_dice") or {})
        self.windows = windows_of(image, self.views_through(self.cursor))

    def details(self) -> dict[str, Any]:
        image, sizes = self.correction.image, self._sizes()
        is_ct = "CT" in image.modalities[:1] or self.windows[0][0] < AIR
        is_soft = is_ct and SOFT_TISSUE[0] < self._typical_value() < SOFT_TISSUE[1]
        return super().details() | {
            "cursor": self.cursor,
            "windows": {"image": [SOFT_TISSUE, *self.windows[1:]] if is_soft else self.windows},
            "channels": () if image.is_colour else image.channels,
            "isCT": is_ct,
            "sizes": sizes,
            "notices": [["", line] for line in (*self.notices, self.model.trouble) if line],
            "canPin": True,
            "hasTruth": bool(self._truth),
            "hasLandmarks": bool(self.correction.of_kind("landmarks")),
            "hasSurfaces": image.ndim == 3 and bool(sizes),
        }

    def plane(self, view: View, layer: str, channel: int) -> Array:
        return pixels_of(shown_channel(self.correction.image, channel), view)

    def marks(self, view: View) -> Mapping[str, Any]:
        with self.lock:
            correction, pins = self.correction, self.correction.pins
            planes = [np.ascontiguousarray(view.cut(layer)) for layer in correction.masks.layers]
            landmarks, confidence = correction.of_kind("landmarks"), correction.of_kind("confidence")
        masks = {name: planes[layer] == value for name, (layer, value) in correction.masks.places.items()}
        shown = [
            {
                "structure": name,
                "index": index,
                "x": x,
                "y": y,
                "confidence": confidence[name][index],
                "pin": pins.get((name, index)),
            }
            for name, points in landmarks.items()
            for index, (x, y) in compress(enumerate(view.place(points).round(2)), view.near(points))
        ]
        truth = self._truth(view) if self._truth else {}
        return {
            "index": view.through[0],
            "paths": self._paths("found", view, masks),
            "truth": self._paths("true", view, truth),
            "landmarks": shown,
        }

    def places(self, structure: str) -> list[Ints]:
        return places_of(self.correction, structure)

    def surfaces(self) -> list[dict[str, str]]:
        return surfaces_of(self.correction.masks, self.grid)

    def correct(self, given: Fields) -> None:
        correction, history, tool = self.correction, self.history, given.text("tool")
        if tool == "undo" and history.done:
            history.move(-1)
            correction.undo()
        elif tool == "redo" and history.undone:
            change = read_change(history.path_of(history.undone[0]["name"]))
            history.move(1)
            correction.repeat(change)
        elif tool == "restore":
            self._record(correction.restore(), is_restore=True)
        elif tool not in ("undo", "redo"):
            axis = None if given.get("axis") is None else given.whole("axis")
            edit = Edit(
                cast(Tool, tool),
                given.text("structure"),
                given.array("points"),
                given.whole("index"),
                given.number("radius"),
                axis,
            )
            # The matrices are small, and waking BLAS's threads would take longer than the whole solve.
            with threadpool_limits(1):
                self._record(correction.apply(edit))
            if tool in ("inside", "outside", "drag"):
                self.thinker.submit(self.model.costs, True)

    def writer(self) -> Writer | None:
        if not self.history.state["head"]:
            return None
        rest = {"result": self.result, "case": self.files, "exports": self.settings["exports"]}
        return partial(write_corrected, correction=self.correction.copy(), **rest)

    def prepare(self, is_still_wanted: Callable[[], bool]) -> None:
        def look() -> None:
            self.model.costs(is_still_wanted(), self.correction.solve)

        self.thinker.submit(load_kernels)
        if self.grid.ndim == 2 or self.correction.image.voxels.size <= MOST_VOXELS_UNASKED:
            self.thinker.submit(look)

    def _record(self, change: Change, is_restore: bool = False, **state: Any) -> None:
        try:
            if not change.patches and all(what == "held" for what, _ in change.arrays) and not is_restore:
                self.correction.undo()
                return
            name = self.history.new_name()
            write_durably(self.history.path_of(name), packed(change))
            self.history.add(
                {"name": name, "head": "" if is_restore else name}, absorbed=self.edited, **state
            )
        except BaseException:
            self.correction.undo()
            raise

    def _paths(self, whose: str, view: View, planes: Mapping[str, Bools]) -> dict[str, str]:
        """An edit changes few of the structures, and tracing a large picture's takes longer than the edit."""
        paths = {}
        for name, plane in planes.items():
            traced = self._traced.get(key := (whose, view.name, name))
            if traced is None or not np.array_equal(traced[0], plane):
                traced = self._traced[key] = plane, svg_path(view.contours(plane))
            paths[name] = traced[1]
        return paths

    def _sizes(self) -> dict[str, float]:
        each = structure_sizes({"": np.ones(1, bool)}, self.grid)[1][""]
        return {name: size + each * self.correction.growth(name) for name, size in self.first_sizes.items()}

    def _typical_value(self) -> float:
        view = self.views_through(self.cursor)[0]
        plane = view.cut(self.correction.image.stacked[0])
        values = np.concatenate([[], *(plane[view.cut(layer) > 0] for layer in self.correction.masks.layers)])
        return float(np.median(values)) if len(values) else 0.0

    def _read(self, scored: CaseFiles | None) -> tuple[Image, Case | None]:
        """Return the image and its truth. Reading the truth reads the image, so that is not read twice."""
        row, truth = scored if scored and scored.has_truth else self.files, None
        try:
            truth = row.load() if row.has_truth else None
        except InputError as error:
            self.notices.append(f"The truth cannot be shown: {explain(error)}")
        if truth and all(getattr(row, name) == getattr(self.files, name) for name in IMAGE_FIELDS):
            return truth.image, truth
        image = self.files.read_image()
        return image, truth if truth and truth.image.grid.shape == image.grid.shape else None


def _cutter(truth: Case, vocabulary: Vocabulary) -> Callable[[View], dict[str, Bools]]:
    """A label map is cut as it is, since a CT's masks would take a gigabyte."""
    if isinstance(labelled := truth.masks, LabelMasks):
        members = {
            vocabulary.own_name(name, truth.label_values.get(name)): own
            for name, own in labelled.members.items()
        }
        return lambda view: dict(LabelMasks(np.ascontiguousarray(view.cut(labelled.labels)), members))
    masks = vocabulary.translate(truth).masks
    return lambda view: {name: view.cut(mask) for name, mask in masks.items()}
