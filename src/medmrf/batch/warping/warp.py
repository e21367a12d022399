"""Carrying an image, a series, points or a mesh from one file to another through stored transforms."""

from collections.abc import Sequence
from pathlib import Path

from medmrf.batch.results.origins import digest_of_image
from medmrf.batch.warping.images import Sampling, warp_image
from medmrf.batch.warping.points import warp_mesh, warp_points
from medmrf.files.annotations.moving_meshes import is_mesh_file
from medmrf.files.annotations.points import is_points_file
from medmrf.files.images.image_files import chosen_by, read_grid
from medmrf.files.stored.chains import read_chain
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import digest_of, stamped_digests
from medmrf.imaging.image import Grid
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched


def warp_file(
    source: str | Path,
    transforms: str | Path | Sequence[str | Path],
    to: str,
    out: str | Path,
    *,
    reference: str | Path | None = None,
    drawn_on: str | Path | None = None,
    interpolation: str | None = None,
    labels: bool | None = None,
    fill: float | None = None,
    series: str | None = None,
    overwrite: bool = False,
    progress: Progress = unwatched,
) -> Path:
    """Carry a file through one transform or several, as `medmrf warp` does. An image is resampled once.

    See [Warping](warping.md). `Transform.to_fixed` and `Transform.to_moving` work in memory.

    Parameters
    ----------
    source : path
        An image, a label map, a time series, a file of points or a mesh.
    transforms : path or sequence of paths
        Folders from `register`, or transforms of ITK, ANTs or elastix, in the order that the source passes
        through them. ``inverse:`` before a path turns that one round.
    to : {"fixed", "moving"}
        The side to carry the source to.
    out : path
        The file to write.
    reference : path, optional
        An image whose grid the result takes. By default that is the grid at the end of the last transform.
    drawn_on : path, optional
        The image whose voxels the points count, or on which a picture without a spacing lies. By default
        that is the image at the start of the first transform.
    interpolation : {"nearest", "linear", "cubic", "label"}, optional
        By default nearest for a label map, and linear for all else.
    labels : bool, optional
        Take the source for a label map, or for none, whatever it looks like.
    fill : float, optional
        The value where the source does not reach. By default it is its background, such as air for a CT.
    series : str, optional
        The series of a DICOM folder, or one volume of a 4D file.
    overwrite : bool
        Replace a file that medmrf did not write, or that was edited. No input is ever replaced.
    progress : callable
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    Path
        `out`.

    Examples
    --------
    >>> image = medmrf.chest_phantom(0, size=64).image
    >>> medmrf.write_image("chest.png", image)
    >>> _ = medmrf.save_transform(medmrf.Transform.identity(image.grid, image.grid), "same")
    >>> print(medmrf.warp_file("chest.png", ["same", "inverse:same"], "fixed", "back.png"))
    back.png
    """
    source, out, sampling = Path(source), Path(out), Sampling(interpolation, labels, fill)
    if (side := to.strip().lower()) not in ("fixed", "moving"):
        raise InputError(f"--to must be fixed or moving, not {to!r}")
    chain = read_chain([transforms] if isinstance(transforms, str | Path) else transforms, side == "fixed")
    gate = Gate([source, reference, drawn_on, *chain.files], overwrite=overwrite)
    # The images that were registered are inputs too, wherever they lie by now.
    if out.is_file() and digest_of(out) not in stamped_digests(out) and digest_of_image(out) in chain.digests:
        raise InputError(f"{out}: the output would replace this input of the registration; choose another")
    gate.check(out)
    chain = chain.with_ends(_grid(drawn_on, "--drawn-on"), _grid(reference, "--reference"))
    with gate.file(out) as partial, chosen_by("--series"):
        if is_mesh_file(source):
            warp_mesh(source, chain, partial)
        elif is_points_file(source):
            warp_points(source, chain, partial)
        else:
            warp_image(source, series, chain, sampling, partial, progress)
    return out


def _grid(path: str | Path | None, option: str) -> Grid | None:
    with chosen_by(f"{option} and a file or folder that holds no other"):
        return None if path is None else read_grid(path)
