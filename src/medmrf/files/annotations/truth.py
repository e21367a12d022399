"""Masks, label maps and named structures, on the grid of their image."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medmrf.files.annotations.matching import laid_on
from medmrf.files.images.folders import input_files
from medmrf.files.images.image_files import format_of, is_picture, read_labels
from medmrf.files.images.placement import Placement
from medmrf.files.limits import MAX_STRUCTURES
from medmrf.files.names import distinct_names, folded, safe_name
from medmrf.files.reading import reading
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Bools
from medmrf.runtime.errors import InputError

# What 3D Slicer calls a segment that nobody has named.
DEFAULT_NAME = re.compile(r"segment[ _]?\d*", re.IGNORECASE)


class Structures(NamedTuple):
    """Masks by name, and each one's value if they came from a label map."""

    masks: dict[str, Bools]
    label_values: dict[str, int]


def read_structures(path: str | Path, grid: Grid, names: Mapping[int, str] | None = None) -> Structures:
    """Read a label map, whose values take `names`, or an RTSTRUCT, SEG or .seg.nrrd with its own names."""
    path = Path(path)
    with reading(path, "a file of labels"):
        if named := _named_structures(path, grid):
            return Structures({name: make_mask() for name, make_mask in named.items()}, {})
    labels = read_labels_on(path, grid).voxels
    present = np.unique(labels[labels != 0]).tolist()
    if len(present) > MAX_STRUCTURES:
        raise InputError(
            f"{path}: it has {len(present)} values, past a label map's limit of {MAX_STRUCTURES}"
        )
    names = names or {}
    if is_picture(path) and present == [255] and list(names) == [1]:
        # A mask saved so that it can be seen.
        labels, present = labels // 255, [1]
    values = sorted({*present, *names} - {0})
    named_values = dict(zip(distinct_names(names.get(v, f"label_{v}") for v in values), values, strict=True))
    return Structures({name: labels == value for name, value in named_values.items()}, named_values)


def read_labels_on(path: str | Path, grid: Grid) -> Image:
    """Read a label map for an image. It may be stored in another axis order, but is never resampled."""
    labels = read_labels(path)
    with reading(Path(path), "a label map"):
        return Image(laid_on(grid, labels.voxels, Placement.of(labels.grid)), grid)


def read_mask(path: str | Path, grid: Grid, structure: str | None = None) -> Bools:
    """Read one mask for an image. From a file of named structures, take `structure`, or else them all."""
    path = Path(path)
    with reading(path, "a picture" if is_picture(path) else "a mask"):
        if is_picture(path):
            from medmrf.files.images.pictures import read_picture_mask

            return laid_on(grid, *read_picture_mask(path))
        if not (named := _named_structures(path, grid)):
            return read_labels_on(path, grid).voxels != 0
        if structure is None or (len(named) == 1 and DEFAULT_NAME.fullmatch(next(iter(named)))):
            return np.any([make_mask() for make_mask in named.values()], axis=0)
        for name, make_mask in named.items():
            if folded(name).replace(" ", "_") == folded(safe_name(structure)).replace(" ", "_"):
                return make_mask()
        raise InputError(f"it has no structure {structure}, only {', '.join(named)}")


def _named_structures(path: Path, grid: Grid) -> dict[str, Callable[[], Bools]]:
    """Give a function for each mask, because users want few of a structure set's dozens."""
    found = None
    if format_of(path) == "NRRD":
        found = _slicer_segments(path, grid)
    # Archives give a structure set a folder of its own.
    elif format_of(path) == "DICOM" and len(files := input_files(path)) == 1:
        from medmrf.files.annotations.dicom_structures import dicom_structures

        found = dicom_structures(files[0], grid)
    if found is None:
        return {}
    if not found:
        raise InputError("it holds no closed contours or segments")
    names, makers = zip(*found, strict=True)
    return dict(zip(distinct_names(names), makers, strict=True))


def _slicer_segments(path: Path, grid: Grid) -> list[tuple[str, Callable[[], Bools]]] | None:
    """Read a .seg.nrrd, in which segments that overlap lie in layers."""
    from medmrf.files.images.itk import read_header_fields, read_itk

    fields = read_header_fields(path)
    numbers = sorted(int(found[1]) for key in fields if (found := re.fullmatch(r"Segment(\d+)_Name", key)))
    if not numbers:
        return None
    voxels, placement = read_itk(path, as_labels=True)
    layers = voxels.reshape(-1, *placement.shape)

    def mask_of(number: int) -> Bools:
        # Before version 4.11, Slicer gave each segment a layer and wrote neither field.
        layer = layers[int(fields.get(f"Segment{number}_Layer", number if len(layers) > 1 else 0))]
        value = fields.get(f"Segment{number}_LabelValue")
        inside = layer != 0 if value is None else layer == int(value)
        return laid_on(grid, inside, placement, may_be_cropped=True)

    return [(fields[f"Segment{number}_Name"], partial(mask_of, number)) for number in numbers]
