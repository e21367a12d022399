"""Opening a file of truth: it either names its own structures, or holds values that have yet to be judged."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from medmrf.files.annotations.matching import MaskMaker, laid_on
from medmrf.files.annotations.structures.slicer import slicer_segments
from medmrf.files.annotations.values.drawings import Drawing, Raster, border_of, labels_of, mask_of
from medmrf.files.annotations.values.legends import Tally
from medmrf.files.images.folders import input_files
from medmrf.files.images.image_files import format_of, is_picture, read_stored
from medmrf.files.images.placement import Placement
from medmrf.files.images.stored import Stored
from medmrf.files.limits import MAX_STRUCTURES
from medmrf.files.names import distinct_names, name_key
from medmrf.files.reading import without_warnings
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Array, Bools
from medmrf.runtime.errors import InputError

# What 3D Slicer calls a segment that nobody has named.
DEFAULT_NAME = re.compile(r"segment[ _]?\d*", re.IGNORECASE)

# Gets a file's number of volumes, and returns the index of the one that belongs to the image, if any.
VolumeChooser = Callable[[int], int | None]


@dataclass(frozen=True)
class NamedStructures:
    """An RTSTRUCT, SEG or .seg.nrrd. Masks are made on demand, because users want few of its dozens."""

    makers: Mapping[str, MaskMaker]

    def mask(self, grid: Grid, structure: str | None, is_trusted: bool) -> Bools:
        """Return one structure, or all together."""
        if structure is None or (len(self.makers) == 1 and DEFAULT_NAME.fullmatch(next(iter(self.makers)))):
            return np.any([make(grid, is_trusted) for make in self.makers.values()], axis=0)
        for name, make in self.makers.items():
            if name_key(name) == name_key(structure):
                return make(grid, is_trusted)
        raise InputError(f"it has no structure {structure}, only {', '.join(self.makers)}")


@dataclass(frozen=True)
class Painted:
    """A mask or label map. A one-hot file whose structures overlap also has them as `layers`."""

    raster: Raster
    placement: Placement
    layers: Sequence[Bools] = ()

    @cached_property
    def drawing(self) -> Drawing:
        return labels_of(self.raster)

    @cached_property
    def inside(self) -> Bools:
        return mask_of(self.raster)

    def tally(self, as_mask: bool, most_values: int | None = MAX_STRUCTURES) -> Tally:
        # A picture of zeros and ones looks black, so a program made it, and meant the ones.
        values = self.raster.values
        is_plain = values.dtype != bool and self.raster.palette is None and values.max() <= 1
        drawing = Drawing(self.inside.view(np.uint8)) if as_mask else self.drawing
        tally = Tally.of(drawing, is_visible=self.raster.is_picture and not is_plain)
        if most_values and (count := sum(code != 0 for code in tally.codes.values())) > most_values:
            raise InputError(f"it has {count} values, past a label map's limit of {most_values}")
        return tally

    def on(self, grid: Grid, values: Array, is_trusted: bool = False) -> Array:
        return laid_on(grid, values, self.placement, is_trusted=is_trusted)

    def mask(self, grid: Grid, structure: str | None, is_trusted: bool) -> Bools:
        return self.on(grid, self.inside, is_trusted)


def open_truth(path: Path, choose_volume: VolumeChooser = lambda _: None) -> NamedStructures | Painted:
    """Call this inside `reading`."""
    # Archives give a structure set a folder of its own.
    if format_of(path) == "DICOM" and len(files := input_files(path)) == 1:
        structures = _dicom_structures(files[0])
        if structures is not None:
            return _named(structures)
    stored = read_stored(path, as_labels=True)
    return _named(segments) if (segments := slicer_segments(stored)) else painted(path, stored, choose_volume)


def painted(path: Path, stored: Stored, choose_volume: VolumeChooser = lambda _: None) -> Painted:
    """Take a file's volumes as colours, as one for each structure, or as one for each time point."""
    volumes = stored.voxels.reshape(-1, *stored.placement.grid().shape)
    raster = Raster(volumes, stored.is_colour, stored.palette, is_picture(path), stored.is_lossy)
    if stored.is_colour or len(volumes) == 1:
        return Painted(raster._replace(values=volumes if stored.is_colour else volumes[0]), stored.placement)
    are_masks = all(volume.max() <= 1 or np.ptp(volume[volume > 0]) == 0 for volume in volumes)
    layers = [mask_of(raster._replace(values=volume)) for volume in volumes] if are_masks else []
    cover = sum(layers, np.zeros(volumes.shape[1:], np.uint16))
    is_one_hot = cover.max() <= 1 and sum(layer.any() for layer in layers) > 1
    if not is_one_hot and (index := choose_volume(len(volumes))) is not None:
        return Painted(raster._replace(values=volumes[index]), stored.placement)
    if not layers:
        raise InputError(
            f"it holds {len(volumes)} label maps; save the one that you mean on its own, "
            "or give the 4D image that they belong to and a series column"
        )
    # Where the layers leave nothing over, one of them is the background.
    ground = max(range(len(layers)), key=lambda number: border_of(layers[number]).sum())
    if (
        border_of(layers[ground]).mean() > 0.5
        and (cover > 0).mean() > 0.9
        and cover[layers[ground]].max() == 1
    ):
        del layers[ground]
    labels = np.zeros(cover.shape, np.min_scalar_type(len(layers)))
    for value, layer in enumerate(layers, 1):
        labels[layer] = value
    return Painted(Raster(labels), stored.placement, layers if cover.max() > 1 else ())


def _named(structures: list[tuple[str, MaskMaker]]) -> NamedStructures:
    if not structures:
        raise InputError("it holds no closed contours or segments")
    names, makers = zip(*structures, strict=True)
    return NamedStructures(dict(zip(distinct_names(names), makers, strict=True)))


def _dicom_structures(path: Path) -> list[tuple[str, MaskMaker]] | None:
    """An ordinary image gives None."""
    from medmrf.files.annotations.structures.rtstruct import contoured_structures
    from medmrf.files.annotations.structures.seg import segmented_structures
    from medmrf.files.images.dicom.tags import read_dataset

    with without_warnings():
        dataset = read_dataset(path, with_pixels=True)
        if dataset.get("Modality") == "RTSTRUCT":
            return contoured_structures(dataset)
        return segmented_structures(path, dataset) if dataset.get("Modality") == "SEG" else None
