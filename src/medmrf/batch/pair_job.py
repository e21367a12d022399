"""One pair's work: read both images, register them, and write the results."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.batch.results.origins import Origin
from medmrf.batch.results.records import pair_values
from medmrf.batch.results.rows import described, paths_in
from medmrf.batch.running.jobs import Job
from medmrf.files.annotations.truth import read_mask
from medmrf.files.images.image_files import chosen_by, output_suffix, read_grid
from medmrf.files.images.stored import HOW_TO_CHOOSE
from medmrf.files.stored.registrations import write_registration
from medmrf.files.stored.transforms import files_of_transform, read_start
from medmrf.files.tables.pair_truth import read_pair_labels, read_pair_points, truth_files
from medmrf.files.tables.pairs import PairFiles
from medmrf.imaging.image import Grid, Image
from medmrf.registration.inputs import check_channels, check_grids
from medmrf.registration.memory import check_memory, memory_bytes
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.register import register
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads

SIDES = ("fixed", "moving")
GUIDES: Mapping[str, Callable[..., Any]] = {"points": read_pair_points, "labels": read_pair_labels}


@dataclass(frozen=True, kw_only=True)
class PairJob(Job):
    pair: PairFiles
    options: RegistrationOptions
    start: Path | Floats | None
    guide: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        pair: PairFiles,
        options: RegistrationOptions | None,
        start: str | Path | Floats | None = None,
        guide: str | Collection[str] = (),
    ) -> "PairJob":
        options, start = options or RegistrationOptions(), Path(start) if isinstance(start, str) else start
        guide = tuple(
            sorted({kind.strip().lower() for kind in ([guide] if isinstance(guide, str) else guide)})
        )
        if unknown := set(guide) - set(GUIDES):
            raise InputError(f"--guide must be points or labels, not {unknown.pop()!r}")
        reads = [*filter(None, (pair.fixed_mask, pair.moving_mask))]
        reads += files_of_transform(start) if isinstance(start, Path) else []
        with _naming(pair):
            reads += [path for kind in guide for path in truth_files(pair, kind)]
        # Channels go by name, so the order of a table's columns changes nothing.
        sides = pair.fixed_channels or {"": pair.fixed}, pair.moving_channels or {"": pair.moving}
        images = tuple(side[name] for side in sides for name in sorted(side))
        return cls(
            id=pair.id,
            source=f"{pair.moving} to {pair.fixed}",
            origin=Origin(images, (pair.fixed_series, pair.moving_series)),
            reads=reads,
            columns=pair.columns,
            recipe=described({"pair": pair, "options": options, "start": start, "guide": guide}),
            pair=pair,
            options=options,
            start=start,
            guide=guide,
        )

    def settings(self) -> tuple[object, ...]:
        pair = self.pair
        given = [path is not None for path in (pair.fixed, pair.moving, pair.fixed_mask, pair.moving_mask)]
        matrix = None if isinstance(self.start, Path | None) else np.asarray(self.start).tolist()
        return given, pair.fixed_series, pair.moving_series, self.options, matrix, *self.guide

    def check_inputs(self) -> None:
        """Refuse guides that are missing or unequal. An image that cannot be read fails alone, later."""
        if missing := [kind for kind in self.guide if not truth_files(self.pair, kind)]:
            raise InputError(f"--guide {missing[0]}: the pair {self.id} has no fixed_{missing[0]}")
        try:
            grids = self._checked_grids() if "points" in self.guide else None
        except InputError:
            return
        if grids:
            read_pair_points(self.pair, *grids)

    def memory_bytes(self) -> int:
        return memory_bytes(*self._checked_grids(), self.options, len(self.pair.fixed_channels) or 1)

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        pair, began = self.pair, time.perf_counter()
        grids = self._checked_grids()
        with _naming(pair):
            check_memory(*grids, self.options, channels=len(pair.fixed_channels) or 1)
            fixed, moving = map_in_threads(self._read, SIDES)
            self._check_channels(fixed, moving)
            aids = self._aids(grids)
            transform = register(fixed, moving, self.options, **aids, progress=progress)
        progress("writing", 0, 1)
        suffix, more = output_suffix(pair.fixed, fixed.ndim), {"guide_points": aids.get("fixed_points")}
        result = write_registration(folder, transform, fixed, moving, suffix, (pair.fixed, pair.moving), more)
        progress("writing", 1, 1)
        # The seconds stay out of result.json, so that every run writes the same.
        return pair_values(result | {"seconds": time.perf_counter() - began})

    def _checked_grids(self) -> tuple[Grid, Grid]:
        grids = []
        for side in SIDES:
            with self._choosing(side):
                grids.append(read_grid(getattr(self.pair, side), series=getattr(self.pair, f"{side}_series")))
        with _naming(self.pair):
            check_grids(grids[0], grids[1], self.options)
        return grids[0], grids[1]

    def _read(self, side: str) -> Image:
        with self._choosing(side):
            return self.pair.read_fixed() if side == "fixed" else self.pair.read_moving()

    def _check_channels(self, fixed: Image, moving: Image) -> None:
        side = "fixed" if fixed.channel_count > moving.channel_count else "moving"
        try:
            check_channels(fixed.channels, moving.channels)
        except InputError as error:
            with self._choosing(side):
                raise InputError(f"{error}; choose one volume of a 4D file with {HOW_TO_CHOOSE}") from error

    def _choosing(self, side: str) -> AbstractContextManager[None]:
        return chosen_by(f"a {side}_series column" if self.id else f"--{side}-series")

    def _aids(self, grids: tuple[Grid, Grid]) -> dict[str, Any]:
        """Read the start, the masks and the guides, as `register` takes them."""
        aids: dict[str, Any] = {
            "start": read_start(self.start, grids) if isinstance(self.start, Path) else self.start
        }
        for side, grid in zip(SIDES, grids, strict=True):
            if path := getattr(self.pair, f"{side}_mask"):
                aids[f"{side}_mask"] = read_mask(path, grid)
        for kind in self.guide:
            aids[f"fixed_{kind}"], aids[f"moving_{kind}"] = GUIDES[kind](self.pair, *grids)
        return aids


@contextmanager
def _naming(pair: PairFiles) -> Iterator[None]:
    """Name the pair in an error that names none of its files."""
    try:
        yield
    except InputError as error:
        if any(str(path) in str(error) for path in paths_in(pair)):
            raise
        raise InputError(f"{pair.moving} to {pair.fixed}: {error}") from error
