"""Masks, label maps and named structures, on the grid of their image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medmrf.files.annotations.truth_files import NamedStructures, Painted, open_truth, painted
from medmrf.files.annotations.values.drawings import SOFT_LABELS, Names
from medmrf.files.annotations.values.legends import Legend, Naming, judge_label_maps, numbered
from medmrf.files.images.image_files import read_stored
from medmrf.files.reading import reading
from medmrf.imaging.case import LabelMasks
from medmrf.imaging.image import Grid, LabelMap
from medmrf.runtime.arrays import Array, Bools
from medmrf.runtime.errors import InputError


class Structures(NamedTuple):
    """Masks by name, and each one's value if they came from a label map."""

    masks: Mapping[str, Bools]
    label_values: dict[str, int]


def read_labels(path: str | Path) -> LabelMap:
    """Read a label map on its own grid.

    Parameters
    ----------
    path : str or Path
        An image of whole numbers, colours or one-hot layers. A palette gives its indices.

    Returns
    -------
    LabelMap
        Whole numbers from 0 up, in the narrowest type. Colours are numbered from 1.
    """
    path = Path(path)
    with reading(path, "a label map"):
        file = painted(path, read_stored(path, as_labels=True))
        values, codes = file.drawing.values, {} if file.drawing.palette else file.drawing.codes
        labels = numbered(set(codes.values()))
        return LabelMap(
            _relabelled(values, {own: labels[code] for own, code in codes.items()}), file.placement.grid()
        )


def read_labels_on(path: str | Path, grid: Grid) -> LabelMap:
    """Read a label map for an image. It may be stored in another axis order, but is never resampled."""
    return read_label_maps([(Path(path), grid)])[0]


def read_label_maps(files: Sequence[tuple[Path, Grid]]) -> list[LabelMap]:
    """Read label maps for their images, so that one structure has one value in them all."""
    opened, tallies = {}, {}
    for path, _ in files:
        with reading(path, "a label map"):
            opened[path] = painted(path, read_stored(path, as_labels=True))
            tallies[str(path)] = opened[path].tally(as_mask=False, most_values=None)
    legends, _ = judge_label_maps(tallies, Naming())
    maps = []
    for path, grid in files:
        with reading(path, "a label map"):
            labels = _relabelled(opened[path].drawing.values, legends[str(path)].labels)
            maps.append(LabelMap(opened[path].on(grid, labels), grid))
    return maps


def read_mask(path: str | Path, grid: Grid, structure: str | None = None) -> Bools:
    """Read one mask for an image.

    Parameters
    ----------
    path : str or Path
        A mask in any colour, a probability map, a label map, an RTSTRUCT, a SEG or a `.seg.nrrd`.
    grid : Grid
        The grid of its image.
    structure : str, optional
        Which to take from a file that names its structures. By default, all of them together.

    Returns
    -------
    ndarray of bool
    """
    path = Path(path)
    with reading(path, "a mask"):
        return open_truth(path).mask(grid, structure, is_trusted=False)


def read_structures(path: str | Path, grid: Grid, names: Names | None = None) -> Structures:
    """Read all the structures in a file. `load_for_training` judges a whole set of files together.

    Parameters
    ----------
    path : str or Path
        A label map, or an RTSTRUCT, SEG or `.seg.nrrd`, which name their own structures.
    grid : Grid
        The grid of its image.
    names : mapping, optional
        The name of each value, or of each colour as (red, green, blue). Others are called `label_1` and on.

    Returns
    -------
    masks : mapping of str to ndarray of bool
        Each structure's mask.
    label_values : dict of str to int
        Each structure's value, where the file is a label map.

    Examples
    --------
    >>> labels = medmrf.Image.from_array(np.array([[0, 1, 1], [0, 0, 2]], np.uint8))
    >>> medmrf.write_image("labels.png", labels)
    >>> medmrf.read_structures("labels.png", labels.grid, {1: "liver"}).label_values
    {'liver': 1, 'label_2': 2}
    """
    path = Path(path)
    with reading(path, "a file of labels"):
        masks, values = structures_in(open_truth(path), grid, Naming(names or {}))[0]
    return Structures(dict(masks), values)


def structures_in(
    file: NamedStructures | Painted,
    grid: Grid,
    naming: Naming,
    legend: Legend | None = None,
    is_trusted: bool = False,
) -> tuple[Structures, Bools | None]:
    """Return a file's structures and its ignored voxels. Without the set's `legend`, it is judged alone."""
    if isinstance(file, NamedStructures):
        return Structures({name: make(grid, is_trusted) for name, make in file.makers.items()}, {}), None
    values = file.on(grid, file.drawing.values, is_trusted)
    legend = legend or judge_label_maps({"": file.tally(as_mask=False)}, naming)[0][""]
    if file.drawing.is_blended:
        raise InputError(SOFT_LABELS)
    if unknown := set(legend.labels.values()) - {0, *legend.names, *naming.codes}:
        raise InputError(f"it holds the value {min(unknown)}, which the data set's list of labels lacks")
    if file.layers:
        names = (legend.names.get(value, f"label_{value}") for value in range(1, len(file.layers) + 1))
        masks = {
            name: file.on(grid, layer, is_trusted) for name, layer in zip(names, file.layers, strict=True)
        }
        return Structures(masks, {}), None
    labels = _relabelled(values, legend.labels)
    ignored = labels == naming.ignore if naming.ignore in legend.labels.values() else None
    if naming.regions:
        return Structures(LabelMasks(labels, naming.regions), {}), ignored
    label_values = {name: value for value, name in sorted(legend.names.items())}
    return Structures(
        LabelMasks(labels, {name: [v] for name, v in label_values.items()}), label_values
    ), ignored


def _relabelled(values: Array, labels: Mapping[int, int]) -> Array:
    changed = {value: label for value, label in labels.items() if value != label}
    result = values.astype(np.min_scalar_type(max([*labels.values(), 0]))) if changed else values
    for value, label in changed.items():
        result[values == value] = label
    return result
