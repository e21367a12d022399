"""Bringing a series to rest: its frames are a cohort, and come to lie on their own mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.cohort.groupwise import Groupwise, GroupwiseSettings, in_memory, register_groupwise
from medmrf.cohort.survey import centre_of, surveyed
from medmrf.imaging.background import background
from medmrf.imaging.image import Image, apply_affine
from medmrf.imaging.interpolators import cubic, spline_coefficients
from medmrf.imaging.resample import resample
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.shapes.alignment import fit_rigid

RIGID = RegistrationOptions(kind="rigid")
# Frames are near copies, so one rough round gives a sharp mean. Their noise is not to be sharpened.
SETTINGS = GroupwiseSettings(
    rounds=(("deformable", 2), ("deformable", 1)), has_near_copies=True, sharpening=1 / 3, most_degrees=180
)
HEAD_RADIUS_MM = 50  # turns a rotation into a distance (Power et al., NeuroImage 59, 2012)
MEASURED_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Motion:
    """A series at rest.

    Attributes
    ----------
    frames : tuple of Image
        The corrected frames.
    mean : Image
        Their mean.
    transforms : tuple of Transform
        One a frame, with the mean as the fixed image.
    table : list of dict
        Each frame's row of ``motion.csv``.
    """

    frames: tuple[Image, ...]
    mean: Image
    transforms: tuple[Transform, ...]
    table: list[dict[str, object]]

    def carry(self, image: Image, source: int, target: int) -> Image:
        """Carry an image or a label map from one frame, as it was recorded, to another.

        Parameters
        ----------
        image : Image
            What lies on the frame `source`.
        source, target : int
            Indices of frames, from 0.

        Returns
        -------
        Image
            Resampled once.
        """
        return carried(image, self.transforms[source], self.transforms[target])


def correct_motion(
    frames: Sequence[Image], options: RegistrationOptions = RIGID, *, progress: Progress = unwatched
) -> Motion:
    """Bring a series to rest at its mean position, in memory. `motion_files` does so for any length.

    Parameters
    ----------
    frames : sequence of Image
        Two or more, on one grid. Their contrast may change.
    options : RegistrationOptions, optional
        By default rigid. Pass ``RegistrationOptions()`` for a heart or for breathing.
    progress : callable, optional
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    Motion

    Examples
    --------
    >>> still = medmrf.chest_phantom(0, size=64).image
    >>> shaken = [still.with_voxels(np.roll(still.voxels, by, axis=1)) for by in (-2, 0, 2)]
    >>> [round(row["x"] / still.grid.spacing[1]) for row in medmrf.correct_motion(shaken).table]
    [-2, 0, 2]
    """
    check_frame_count(len(frames), "the series")
    if any(not frames[0].grid.matches(frame.grid) for frame in frames):
        raise InputError("the frames of a series must lie on one grid")
    summaries = surveyed(frames, [f"frame {number + 1}" for number in range(len(frames))])
    headers = np.eye(frames[0].ndim + 1)
    found = register_groupwise(
        frames.__getitem__, summaries, in_memory(frames, progress), options, SETTINGS, headers
    )
    transforms, meter = tuple(map(found.transform, range(len(frames)))), MotionMeter(found)
    table = [meter.row(number, transform) for number, transform in enumerate(transforms)]
    return Motion(tuple(map(at_rest, frames, transforms)), found.template, transforms, table)


def check_frame_count(count: int, name: str) -> None:
    if count < 2:
        raise InputError(f"motion needs two frames or more, but {name} has {count}")


def at_rest(frame: Image, transform: Transform) -> Image:
    """Resample a frame by cubic splines, whose blur hardly follows the motion. Its edges repeat."""
    spline = spline_coefficients(frame)
    return resample(spline, frame.grid, antialias=False, through=transform.to_moving, interpolator=cubic)


def carried(image: Image, source: Transform, target: Transform) -> Image:
    return resample(
        image,
        target.moving_grid,
        fill=background(image),
        antialias=False,
        through=lambda points: source.to_moving(target.to_fixed(points)),
    )


class MotionMeter:
    """Measures frames in their order, on points spread over the mean's foreground."""

    def __init__(self, found: Groupwise) -> None:
        mean, grid = found.template.channel(0), found.template.grid
        contrast = np.abs(mean.voxels - background(mean)[0])
        inside = np.flatnonzero(contrast >= contrast.mean())
        chosen = inside[:: math.ceil(len(inside) / MEASURED_POINTS)]
        self._points, self._centre = (
            grid.to_world(np.column_stack(np.unravel_index(chosen, grid.shape))),
            centre_of(grid),
        )
        own_radius = math.sqrt(self._points.var(axis=0).sum())
        self._radius = HEAD_RADIUS_MM if grid.has_spacing and grid.ndim == 3 else own_radius
        self._found = found
        self._last: Floats | None = None

    def row(self, number: int, transform: Transform) -> dict[str, object]:
        """Describe how a frame lies, seen from the mean: the shift of the centre, and the turn about it."""
        moved = transform.to_moving(self._points)
        rigid = fit_rigid(self._points, moved)
        shift, turn = apply_affine(rigid, self._centre) - self._centre, _rotation_vector(rigid)
        now = np.concatenate([shift, self._radius * turn])
        framewise, self._last = 0.0 if self._last is None else np.abs(now - self._last).sum(), now
        axes = "xyz"[: len(shift)]
        numbers = {
            **dict(zip(axes, shift, strict=True)),
            **{
                f"rotation_{axis}": angle
                for axis, angle in zip("xyz"[-len(turn) :], np.degrees(turn), strict=True)
            },
            "framewise_displacement": framewise,
            "mean_displacement": np.linalg.norm(moved - self._points, axis=1).mean(),
        }
        similarity, reasons, _ = self._found.fits[number]
        reasons = (*filter(None, [self._found.left_out.get(number)]), *reasons)
        return {
            "frame": number + 1,
            **{name: round(float(value), 4) for name, value in numbers.items()},
            "similarity": round(similarity, 4),
            "needs_review": bool(reasons),
            "review_reasons": "; ".join(reasons),
        }


def _rotation_vector(rigid: Floats) -> Floats:
    """Return the axis times the angle in radians; in 2D only its part along z."""
    turn = np.eye(3)
    turn[: len(rigid) - 1, : len(rigid) - 1] = rigid[:-1, :-1]
    sines = (turn - turn.T)[[2, 0, 1], [1, 2, 0]] / 2
    angle = math.atan2(np.linalg.norm(sines), (np.trace(turn) - 1) / 2)
    return (sines / np.sinc(angle / math.pi))[-1 if len(rigid) == 3 else 0 :]
