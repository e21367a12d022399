"""Carrying an image, a label map or points from one file to another through a stored transform."""

from pathlib import Path

import numpy as np

from medmrf.batch.results.origins import digest_of_image
from medmrf.files.annotations.points import is_points_file, read_point_columns, read_points, write_points
from medmrf.files.images.image_files import chosen_by, is_picture, read_image, write_image
from medmrf.files.stored.transforms import files_of_transform, load_transform
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import digest_of, read_record, stamped_digests
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError


def warp_file(
    source: Path,
    folder: Path,
    to: str,
    target: Path,
    *,
    labels: bool | None = None,
    fill: float | None = None,
    series: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write `source` as it lies in the "fixed" or the "moving" image's world, given the results' folder."""
    if (side := to.strip().lower()) not in ("fixed", "moving"):
        raise InputError(f"--to must be fixed or moving, not {to!r}")
    if is_points_file(source) and not is_points_file(target):
        raise InputError(f"{target}: points are written as .csv or .mrk.json")
    gate = Gate([source, *files_of_transform(folder)], overwrite=overwrite)
    _check_not_registered(target, folder)
    gate.check(target)
    transform = load_transform(folder)
    own, other = transform.moving_grid, transform.fixed_grid
    if side == "moving":
        own, other = other, own
    carry = transform.to_fixed if side == "fixed" else transform.to_moving
    if is_points_file(source):
        carried = carry(own.to_world(read_points(source, own)))
        with gate.file(target) as partial:
            write_points(partial, other.to_index(carried), other, read_point_columns(source))
        return
    with chosen_by("--series"):
        image = read_image(source, series=series, channels=True)
    try:
        warped = carry(_placed(image, own), labels=labels, fill=fill)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    if is_picture(target) and image.voxels.dtype in (np.uint8, np.uint16):
        top = np.iinfo(image.voxels.dtype).max
        warped = warped.with_voxels(np.rint(warped.voxels).clip(0, top).astype(image.voxels.dtype))
    with gate.file(target) as partial:
        write_image(partial, warped)


def _check_not_registered(target: Path, transform: Path) -> None:
    """The images that a transform was made from are its inputs too, wherever they lie by now."""
    stored = read_record(transform if transform.is_dir() else transform.parent)
    is_ours = target.is_file() and digest_of(target) in stamped_digests(target)
    if (
        target.is_file()
        and not is_ours
        and digest_of_image(target) in stored.get("origin", {}).get("contents", ())
    ):
        raise InputError(f"{target}: the output would replace this input of the registration; choose another")


def _placed(image: Image, grid: Grid) -> Image:
    """A file without a spacing, such as a PNG mask of a DICOM image, lies on the registered image's grid."""
    if image.ndim != grid.ndim or (image.grid.has_spacing and grid.has_spacing):
        return image
    if image.grid.shape != grid.shape:
        sizes = [" × ".join(map(str, each.shape[::-1])) for each in (image.grid, grid)]
        raise InputError(
            f"its size is {sizes[0]}, but the image that was registered has {sizes[1]}; check --to"
        )
    return image.with_voxels(image.voxels, grid)
