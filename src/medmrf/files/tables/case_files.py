"""One case's files, and how they are read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from medmrf.files.annotations.coordinates import is_inside
from medmrf.files.annotations.matching import Mismatch
from medmrf.files.annotations.points import read_landmarks, read_points
from medmrf.files.annotations.probabilities import read_probabilities
from medmrf.files.annotations.truth import Structures, structures_in
from medmrf.files.annotations.truth_files import NamedStructures, Painted, open_truth
from medmrf.files.annotations.values.drawings import Names
from medmrf.files.annotations.values.legends import Legend, Naming, find_grounds
from medmrf.files.images.image_files import chosen_by, format_of, open_image, read_image
from medmrf.files.images.stored import Request
from medmrf.files.reading import reading
from medmrf.files.tables.channels import read_channels
from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Array, Bools, Floats
from medmrf.runtime.errors import InputError, blaming


@dataclass(frozen=True)
class CaseFiles:
    """One row of a case table. Its fields are flat, so that a result's record can store them."""

    id: str
    image: Path
    patient: str = ""
    series: str | None = None
    landmarks: Path | None = None
    labels: Path | None = None
    # One file a structure.
    masks: Mapping[str, Path] = field(default_factory=dict)
    contours: Mapping[str, Path] = field(default_factory=dict)
    names: Names = field(default_factory=dict)
    # The cells that mean nothing to medmrf.
    columns: Mapping[str, str] = field(default_factory=dict)
    spacing_mm: tuple[float, ...] | None = None
    # One file a channel, the first of them being `image`; or else the names of the channels within `image`.
    channels: Mapping[str, Path] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    probabilities: Path | None = None
    # The rest of the `Naming`.
    regions: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    ignore: int | None = None
    names_are_complete: bool = False
    use_image_geometry: bool = False
    # What the whole set showed, where it was judged: the `Legend`, and the masks that hold their background.
    labels_by_value: Mapping[int, int] | None = None
    names_by_label: Mapping[int, str] = field(default_factory=dict)
    inverted: tuple[str, ...] | None = None

    @property
    def has_truth(self) -> bool:
        return bool(self.landmarks or self.labels or self.masks or self.contours)

    @property
    def naming(self) -> Naming:
        return Naming(self.names, self.regions, self.ignore, self.names_are_complete)

    def read_image(self, channels: bool = True) -> Image:
        """Without `channels`, colour becomes brightness, and a file of several volumes needs a series."""
        if channels or self.channels:
            image = read_channels(self.image, self.channels, self.channel_names, self.series, self.spacing_mm)
        else:
            image = read_image(self.image, series=self.series, spacing_mm=self.spacing_mm)
        return Image(image.voxels, image.grid, image.channels, image.modalities)  # never a LabelMap

    def read_probabilities(
        self, grid: Grid, structures: Sequence[str], label_values: Mapping[str, int]
    ) -> Mapping[str, Array]:
        """Return another program's probability of each structure, or nothing without that column."""
        return (
            read_probabilities(self.probabilities, grid, structures, label_values)
            if self.probabilities
            else {}
        )

    def load(self) -> Case:
        """Read the image and its truth."""
        with self.named_in_errors():
            image = self.read_image()
            landmarks = self._landmarks(image.grid)
            (masks, label_values), ignored = self._structures(image.grid)
            return Case(image, landmarks, masks, label_values, self.id, self.patient, ignored)

    @contextmanager
    def opened(self, path: Path) -> Iterator[NamedStructures | Painted]:
        """Open one of the case's masks or its label map. An error within names the file."""
        with reading(path, "a file of labels"):
            try:
                yield open_truth(path, self._volume_among)
            except Mismatch as error:
                raise InputError(
                    f"{error}; if only its header is wrong, --use-image-geometry lays it on the image"
                ) from error

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        with blaming(f"case {self.id}"), chosen_by("a series column"):
            yield

    def _landmarks(self, grid: Grid) -> dict[str, Floats]:
        landmarks = read_landmarks(self.landmarks, grid, self.image) if self.landmarks else {}
        landmarks |= {name: read_points(path, grid, self.image) for name, path in self.contours.items()}
        # An organ may run off the edge, but landmarks that mostly do were drawn on another image or scale.
        points = np.concatenate([np.empty((0, grid.ndim)), *landmarks.values()])
        if 2 * (outside := np.count_nonzero(~is_inside(points, grid))) > len(points):
            size = " × ".join(str(side) for side in grid.shape[::-1])
            raise InputError(f"{outside} of its {len(points)} landmarks lie outside its image of {size}")
        return landmarks

    def _structures(self, grid: Grid) -> tuple[Structures, Bools | None]:
        structures, ignored = Structures({}, {}), None
        if self.labels:
            judged = self.labels_by_value
            legend = None if judged is None else Legend(dict(judged), dict(self.names_by_label))
            with self.opened(self.labels) as file:
                structures, ignored = structures_in(file, grid, self.naming, legend, self.use_image_geometry)
        if self.masks:
            # Further masks may overlap the label map's, so one map can no longer hold them all.
            structures = Structures({**structures.masks, **{n: self._mask(n, grid) for n in self.masks}}, {})
        return structures, ignored

    def _mask(self, name: str, grid: Grid) -> Bools:
        with self.opened(self.masks[name]) as file:
            mask = file.mask(grid, name, self.use_image_geometry)
            if self.inverted is None and isinstance(file, Painted):
                return ~mask if find_grounds({"": file.tally(as_mask=True)}) else mask
        return ~mask if name in (self.inverted or ()) else mask

    def _volume_among(self, count: int) -> int | None:
        """Truth with as many volumes as the image has one for each of them."""
        if not str(self.series).isdecimal() or format_of(self.image) == "DICOM":
            return None
        return int(str(self.series)) - 1 if open_image(self.image, Request()).count == count else None
