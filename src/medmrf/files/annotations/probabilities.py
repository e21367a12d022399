"""Another program's output, as each structure's probability: nnU-Net's .npz, a 4D image or a label map."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from medmrf.files.annotations.matching import laid_on
from medmrf.files.annotations.truth import structures_in
from medmrf.files.annotations.truth_files import painted
from medmrf.files.annotations.values.drawings import WHITE
from medmrf.files.annotations.values.legends import Naming
from medmrf.files.images.image_files import open_image, read_stored
from medmrf.files.images.stored import Request
from medmrf.files.limits import check_voxel_count
from medmrf.files.npy import declared_shape
from medmrf.files.reading import reading
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError

# The array's name in nnU-Net's second version, and in its first.
NNUNET_ARRAYS = ("probabilities.npy", "softmax.npy")
# Half floats and resampling leave probabilities, and their sums, off by this much.
ROUNDING = 0.02


class Probabilities(Mapping[str, Array]):
    """Maps that stay in their stored type until one is asked for, as float32."""

    def __init__(self, stored: Mapping[str, Array], certain: float = 1) -> None:
        self._stored, self._certain = stored, np.float32(certain)

    def __getitem__(self, name: str) -> Array:
        return np.clip(self._stored[name].astype(np.float32) / self._certain, 0, 1)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def read_probabilities(
    path: Path, grid: Grid, structures: Sequence[str], label_values: Mapping[str, int]
) -> Probabilities:
    """Classes come in the order of their label values, or else of `structures`, after any background."""
    with reading(path, "a file of probabilities"):
        if path.suffix.lower() == ".npz":
            return _by_structure(_read_npz(path, grid), structures, label_values)
        stored = read_stored(path, as_labels=True)
        volumes = stored.voxels
        if stored.is_colour or (len(volumes) == 1 and not _is_graded(volumes)):
            if not label_values and len(structures) > 1:
                raise InputError(
                    f"it is a label map, but {', '.join(structures)} have no values; give a map for each"
                )
            names = {value: name for name, value in (label_values or {structures[0]: 1}).items()}
            (masks, _), _ = structures_in(painted(path, stored), grid, Naming(names, is_complete=True))
            return Probabilities(masks)
        maps = [laid_on(grid, volume, stored.placement) for volume in volumes]
        return _by_structure(maps, structures, label_values)


def _is_graded(volumes: Array) -> bool:
    return volumes.dtype.kind == "f" and bool((volumes != np.rint(volumes)).any())


def check_probabilities(
    path: Path, grid: Grid, structures: Sequence[str], label_values: Mapping[str, int]
) -> None:
    """Refuse what the header alone shows to be of the wrong shape, or to have the wrong number of classes."""
    with reading(path, "a file of probabilities"):
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                count = declared_shape(archive, _npz_array(archive, grid))[0]
        else:
            stored = open_image(path, Request("labels"))
            count, own = stored.count, stored.placement.grid()
            if sorted(own.shape) != sorted(grid.shape):
                raise InputError(f"its shape is {own.shape}, but the image's is {grid.shape}")
        if count not in (1, len(structures), len(structures) + 1, max(label_values.values(), default=0) + 1):
            raise InputError(
                f"it has {count} classes, but the model has {', '.join(structures)} and the background"
            )


def _read_npz(path: Path, grid: Grid) -> Array:
    with zipfile.ZipFile(path) as archive, archive.open(_npz_array(archive, grid)) as member:
        return np.lib.format.read_array(member, allow_pickle=False).reshape(-1, *grid.shape)


def _npz_array(archive: zipfile.ZipFile, grid: Grid) -> str:
    """nnU-Net stores classes, and then the image's axes from slices to columns, as they lie in its file."""
    members = archive.namelist()
    name = next(
        (name for name in NNUNET_ARRAYS if name in members), members[0] if len(members) == 1 else None
    )
    if name is None:
        raise InputError(f"it has no array named probabilities, only {', '.join(members)[:100]}")
    shape = declared_shape(archive, name)
    if [side for side in shape[1:] if side != 1] != [side for side in grid.shape if side != 1]:
        raise InputError(f"its shape is {shape}, but must be the number of classes and then {grid.shape}")
    check_voxel_count(shape)
    return name


def _by_structure(
    maps: Sequence[Array] | Array, structures: Sequence[str], label_values: Mapping[str, int]
) -> Probabilities:
    lowest, highest = np.min([each.min() for each in maps]), np.max([each.max() for each in maps])
    certain = WHITE if maps[0].dtype == np.uint8 and highest > 1 else 1
    if not -ROUNDING <= lowest <= highest <= certain + ROUNDING:
        raise InputError(f"its values run from {lowest:g} to {highest:g}, but probabilities run from 0 to 1")
    ordered = sorted(label_values, key=label_values.__getitem__) or list(structures)
    # Every 97th voxel tells whether the classes add up, which they do only with the background among them.
    totals = np.sum([each.ravel()[::97] / certain for each in maps], axis=0)
    has_background = len(maps) > 1 and bool(np.abs(totals - 1).max() < ROUNDING + len(maps) / WHITE)
    if len(maps) == len(ordered) + has_background:
        return Probabilities(dict(zip(ordered, maps[has_background:], strict=True)), certain)
    if has_background and len(maps) == max(label_values.values(), default=0) + 1:
        return Probabilities({name: maps[value] for name, value in label_values.items()}, certain)
    raise InputError(
        f"it has {len(maps)} classes, {'with' if has_background else 'without'} a background, "
        f"but the structures are {', '.join(ordered)}"
    )
