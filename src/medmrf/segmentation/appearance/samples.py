"""Training cases as an appearance learns from them: compact, and on disk where memory is short."""

import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias
from zlib import crc32

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image, LabelMap, cell_affine
from medmrf.imaging.resample import reduce_for, resample
from medmrf.runtime.arrays import Array, Bools, Floats, Ints, bounding_box
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.plan import Configuration, Framing, SamplingPlan, each_case
from medmrf.segmentation.preprocessing import BRIGHTEST
from medmrf.shapes.boxes import subgrid
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill

VALUE_STEP = np.float32(BRIGHTEST / np.iinfo(np.uint16).max)
IGNORED_CODE = 1
Stored: TypeAlias = Callable[[], Array]


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """A training case, prepared as `segment` would prepare it.

    Each code in `labels` stands for the regions in its row of `owners`, which is filled up with −1.
    """

    voxels: Stored  # (channels, *shape), uint16, in units of `VALUE_STEP`
    grid: Grid
    labels: Stored
    label_grid: Grid
    owners: Ints
    is_labelled: Bools  # by region
    framing: Framing
    is_held_out: bool  # kept from the validation model
    patient: str = ""
    checksum: int = 0

    @property
    def frame(self) -> Grid:
        return self.framing.frame

    @property
    def landmarks(self) -> Floats:
        return self.framing.landmarks

    @property
    def image(self) -> Image:
        """The first channel, from 0 to 1."""
        return Image(self.voxels()[0] * VALUE_STEP, self.grid)

    def mask(self, region: int) -> Bools:
        """Return a region's voxels on `grid`."""
        inside = (self.owners == region).any(axis=1)[self.labels()]
        return resample(LabelMap(inside, self.label_grid), self.grid).voxels


class DiskStore:
    """Arrays in a temporary file that has no name, so that not even a killed run leaves scans behind."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __call__(self, array: Array) -> Stored:
        with self._lock:
            try:
                offset = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
                self._file.write(array.data)
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"the prepared cases fit neither in memory nor in {tempfile.gettempdir()} "
                    f"({error.strerror}); set TMPDIR to a folder with more room"
                ) from error
        return partial(self._mapped, offset, array.nbytes, array.dtype, array.shape)

    def _mapped(self, offset: int, size: int, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
        # Mapped anew for each patch, so that only the pages of that patch count as this process's memory.
        mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset)
        return np.frombuffer(mapped, dtype).reshape(shape)


def _in_memory(array: Array) -> Stored:
    return lambda: array


def prepare_samples(
    cases: Sequence[Case], plan: SamplingPlan, is_held_out: Bools, progress: Progress
) -> list[Sequence[TrainingSample]]:
    """Return, for each of the plan's configurations, a sample of each case."""
    store = DiskStore() if plan.is_streamed else _in_memory

    def prepare(number: int, case: Case) -> list[TrainingSample]:
        finest = min(
            (one.framings[number].finest for one in plan.configurations), key=lambda grid: grid.voxel_size
        )
        normalised = plan.normalisation(case.image, finest)
        codes, owners = _encoded(case, plan, normalised.grid)
        truth = {*case.masks, *(name for name in case.landmarks if name in plan.contour_regions)}
        is_labelled, samples = np.array([name in truth for name in plan.regions], bool), []
        for configuration in plan.configurations:
            framing = configuration.framings[number]
            image = _kept(
                normalised if framing.finest is finest else reduce_for(normalised, framing.finest),
                framing,
                configuration,
            )
            voxels, labels = (
                (image.stacked / VALUE_STEP + np.float32(0.5)).astype(np.uint16),
                _thinned(codes, framing.finest),
            )
            checksum = crc32(voxels.data, crc32(labels.voxels.data, crc32(owners.tobytes())))
            stored = store(voxels), image.grid, store(labels.voxels), labels.grid
            held_out = bool(is_held_out[number])
            samples.append(
                TrainingSample(*stored, owners, is_labelled, framing, held_out, case.patient, checksum)
            )
        return samples

    return list(zip(*each_case(prepare, cases, "Preparing cases", progress), strict=True))


def _kept(image: Image, framing: Framing, configuration: Configuration) -> Image:
    """Keep an image's own voxels, which saves one interpolation, unless they are far too many."""
    if math.prod(image.grid.shape) > configuration.most_oversampling * math.prod(framing.frame.shape):
        return resample(image, framing.frame, antialias=False)
    return image


def _encoded(case: Case, plan: SamplingPlan, image_grid: Grid) -> tuple[Image, Ints]:
    """Give each set of overlapping regions a code, and keep the box that holds them all."""
    grid, masks = case.image.grid, case.masks
    ignored = {} if case.ignored is None else {"": case.ignored}
    if plan.contour_regions:
        # Half pixels, since a contour knows more than the pixels that it covers.
        grid = Grid(tuple(2 * size for size in image_grid.shape), image_grid.affine @ cell_affine([0.5, 0.5]))
        masks, ignored = _rasterised(case, plan, masks, grid), _rasterised(case, None, ignored, grid)
    codes, owners = np.zeros(grid.shape, np.uint16), [[], []]  # type: ignore[var-annotated]
    for region, name in enumerate(plan.regions):
        if name in masks and (box := bounding_box(mask := masks[name])):
            before = codes[box][mask[box]]
            met = np.bincount(before) > 0
            codes[box][mask[box]] = (len(owners) - 1 + np.cumsum(met))[before]
            owners += [[*owners[code], region] for code in np.flatnonzero(met)]
    for mask in ignored.values():
        codes[mask] = IGNORED_CODE
    box = bounding_box(codes > 0) or (slice(0, 1),) * grid.ndim
    first = np.maximum([side.start - 1 for side in box], 0)
    last = np.minimum([side.stop + 1 for side in box], grid.shape)
    kept = codes[*map(slice, first, last)].astype(np.min_scalar_type(len(owners) - 1))
    width = max(map(len, owners))
    table = np.array([own + [-1] * (width - len(own)) for own in owners], np.int64)
    return LabelMap(kept, subgrid(grid, first, last)), table


def _rasterised(
    case: Case, plan: SamplingPlan | None, masks: Mapping[str, Bools], grid: Grid
) -> dict[str, Bools]:
    own, drawn = (
        case.image.grid,
        [name for name in (plan.contour_regions if plan else ()) if name in case.landmarks],
    )
    return {
        name: resample(LabelMap(masks[name], own), grid).voxels for name in masks if name not in drawn
    } | {
        name: fill(Mesh.polygon(grid.to_index(own.to_world(case.landmarks[name]))), grid.shape)
        for name in drawn
    }


def _thinned(codes: Image, finest: Grid) -> Image:
    """Skip voxels where the labels are over four times as fine as any patch."""
    steps = np.linalg.norm((np.linalg.inv(codes.grid.affine) @ finest.affine)[:-1, :-1], axis=1)
    strides = np.maximum(steps // 2, 1).astype(int)
    # The last voxels must stay, since edges repeat.
    padded = (
        np.pad(codes.voxels, [(0, stride - 1) for stride in strides], "edge")
        if strides.max() > 1
        else codes.voxels
    )
    kept = np.ascontiguousarray(padded[*(slice(None, None, stride) for stride in strides)])
    return LabelMap(kept, Grid(kept.shape, codes.grid.affine @ np.diag([*strides, 1])))
