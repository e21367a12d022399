"""What every open case has: its planes of voxels, its history, and an eye on its files."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.batch.results.amending import Writer, original_folder
from medmrf.batch.results.records import Record
from medmrf.batch.results.reviews import folders_of
from medmrf.files.overlays.views import VIEW_SIDE, View, views_of, window_of
from medmrf.files.writing.provenance import RECORD_FILE, digest_of, edited_files, read_record
from medmrf.imaging.image import Grid, Image
from medmrf.review.app.cases.fields import Fields
from medmrf.review.app.cases.history import History
from medmrf.review.corrections.windows import thick_axis
from medmrf.review.details import figures_of
from medmrf.review.listing import Listing
from medmrf.runtime.arrays import Array, Ints
from medmrf.runtime.errors import InputError

# The browser has arrays of these; all else travels as float32.
SENT_TYPES = ("uint8", "int16", "uint16")


class OpenCase:
    """`lock` guards what a correction changes. `writing` is held while the case's folder is replaced."""

    grid: Grid
    inputs: list[Path]

    def __init__(self, out: Path, case_id: str) -> None:
        self.out, self.id, self.folder = out, case_id, folders_of(out, case_id)[0]
        self.lock, self.writing = threading.RLock(), threading.Lock()
        self.history = History(out, case_id)
        self.note_files()

    def note_files(self) -> None:
        self._watched = [
            self.folder / name for name in (RECORD_FILE, *read_record(self.folder).get("files", ()))
        ]
        self._stamps = self._stamps_now()
        self.edited = {name: digest_of(self.folder / name) for name in edited_files(self.folder)}

    def has_changed_on_disk(self) -> bool:
        """Tell whether another program has touched the result since it was read or written here."""
        if not self.writing.acquire(blocking=False):
            return False
        try:
            return self._stamps != self._stamps_now()
        finally:
            self.writing.release()

    def _stamps_now(self) -> dict[Path, tuple[int, int]]:
        stamps = {}
        for path in self._watched:
            with suppress(OSError):
                stamps[path] = path.stat().st_mtime_ns, path.stat().st_size
        return stamps

    @property
    def views(self) -> list[View]:
        return views_of(self.grid, (0,) * self.grid.ndim, max(self.grid.shape))

    def view(self, given: Fields) -> View:
        views, number, index = self.views, given.whole("view"), given.whole("index")
        if number not in range(len(views)) or index not in range(_count(views[number])):
            raise InputError("the image has no such plane")
        return views[number].at(index)

    def views_through(self, place: Array) -> list[View]:
        if place.shape != (self.grid.ndim,):
            return []
        voxel = np.clip(np.floor(place + 0.5), 0, np.subtract(self.grid.shape, 1)).astype(int).tolist()
        return [view.at(0 if view.axis is None else voxel[view.axis]) for view in self.views]

    def voxels(self, view: View, layer: str, channel: int) -> Array:
        """Return a plane as rows of pixels, with any colour along a last axis."""
        plane = self.plane(view, layer, channel)
        return np.ascontiguousarray(plane, plane.dtype.name if plane.dtype.name in SENT_TYPES else np.float32)

    def described(self, listing: Listing, record: Record) -> dict[str, Any]:
        figures, own = figures_of(listing, record, self.result_folder()), self.details()
        details = figures | own | {"notices": figures["notices"] + own.get("notices", [])}
        sizes = details.pop("sizes", {})
        for structure in details["structures"]:
            structure["size"] = sizes.get(structure["name"])
        return details

    def result_folder(self) -> Path:
        return original_folder(self.out, self.id, self.history.state["run"])

    def prepare(self, is_still_wanted: Callable[[], bool]) -> None:
        """Start any slow work that a correction would have to wait for."""

    def details(self) -> dict[str, Any]:
        views = self.views
        return {
            "views": [view.described() | {"axis": view.axis, "count": _count(view)} for view in views],
            # Where slices are thick, the plane that was scanned is the one to work in.
            "mainPlane": next(
                (n for n, view in enumerate(views) if view.axis == thick_axis(self.grid)), None
            ),
            "worldPerUnit": (self.grid.spacing * self.grid.shape).max() / VIEW_SIDE,
            "about": {
                "voxels": _joined(self.grid.shape, "d"),
                "spacing, mm": self.grid.has_spacing and _joined(self.grid.spacing, ".3g"),
            },
            "canUndo": bool(self.history.done),
            "canRedo": bool(self.history.undone),
            "canRestore": bool(self.history.state["head"]),
        }

    def plane(self, view: View, layer: str, channel: int) -> Array:
        raise InputError("this case has no voxels to show")

    def marks(self, view: View) -> Mapping[str, Any]:
        return {"index": view.through[0]}

    def places(self, structure: str) -> list[Ints]:
        return []

    def surfaces(self) -> list[dict[str, str]]:
        return []

    def correct(self, given: Fields) -> None:
        raise InputError("this result cannot be corrected")

    def writer(self) -> Writer | None:
        """Return what writes the result as it is at this moment, or None for the original."""
        return None


def shown_channel(image: Image, channel: int) -> Image:
    return image if image.is_colour else image.channel(channel % image.channel_count)


def pixels_of(image: Image, view: View) -> Array:
    plane = view.cut(image.voxels)
    return np.moveaxis(plane, 0, -1) if image.is_colour else plane


def windows_of(image: Image, views: list[View]) -> list[tuple[float, float]]:
    channels = [image.voxels] if image.is_colour else image.stacked
    return [window_of([view.cut(voxels) for view in views]) for voxels in channels]


def _count(view: View) -> int:
    return 1 if view.axis is None else view.shape[view.axis]


def _joined(values: Any, form: str) -> str:
    return " × ".join(format(value, form) for value in values[::-1])
