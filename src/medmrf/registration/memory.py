"""How much memory a registration takes, worked out from the grids alone."""

import math
from dataclasses import replace
from typing import Any

from medmrf.imaging.image import Grid
from medmrf.registration.levels.grids import field_grid, working_grids
from medmrf.registration.options import RegistrationOptions
from medmrf.runtime.errors import InputError
from medmrf.runtime.memory import free_bytes

# Measured peaks, rounded up. The working stage is over before the field is made.
PROGRAM_BYTES = 250e6
INPUT_VOXEL_BYTES = 8
WORKING_VOXEL_BYTES = 200
CHANNEL_VOXEL_BYTES = 50
SAMPLED_VOXEL_BYTES = 30
FIELD_VOXEL_BYTES = 20
# A wide search's labels. Only a small volume feels them, and they are gone before the refinement.
WIDE_VOXEL_BYTES, MOST_WIDE_BYTES = 1200, 240_000_000
# Advice coarsens by this factor at a time, and gives up at a thousand times the spacing.
COARSENING, MOST_COARSENINGS = 2**0.25, 40


def memory_bytes(fixed: Grid, moving: Grid, options: RegistrationOptions, channels: int = 1) -> int:
    """Estimate the peak of registering two images and writing the results, the images themselves included."""
    inputs = PROGRAM_BYTES + channels * INPUT_VOXEL_BYTES * (math.prod(fixed.shape) + math.prod(moving.shape))
    return int(inputs + max(_stages(fixed, moving, options, channels)))


def check_memory(
    fixed: Grid, moving: Grid, options: RegistrationOptions, held_bytes: int = 0, channels: int = 1
) -> None:
    """Refuse a job that cannot fit, naming the options that would make it. `held_bytes` of it are in use."""
    free = min(free_bytes() + PROGRAM_BYTES + held_bytes, 1e9 * (options.memory_gb or math.inf))
    needed = memory_bytes(fixed, moving, options, channels)
    if needed <= free:
        return
    room = free - needed + max(_stages(fixed, moving, options, channels))
    problem = (
        f"this registration needs about {needed / 1e9:.3g} GB of memory, but {free / 1e9:.3g} GB is free"
    )
    advice: dict[str, Any] = {}
    for _ in range(MOST_COARSENINGS):
        lighter = replace(options, **advice)
        working, output = _stages(fixed, moving, lighter, channels)
        if max(working, output) <= room:
            words = " ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in advice.items())
            raise InputError(f"{problem}; it would fit with {words}")
        if working > room:
            advice["resolution_mm"] = _coarser(
                working_grids(fixed, moving, lighter.resolution_mm)[0].spacing[0]
            )
        if output > room:
            advice["field_spacing_mm"] = _coarser(lighter.field_spacing_mm or fixed.spacing.min())
    raise InputError(f"{problem}; the images alone leave no room, so crop them")


def _stages(fixed: Grid, moving: Grid, options: RegistrationOptions, channels: int) -> tuple[int, int]:
    """Return the bytes that the work and that the results take."""
    smaller, larger = sorted(
        math.prod(grid.shape) for grid in working_grids(fixed, moving, options.resolution_mm)
    )
    output = FIELD_VOXEL_BYTES * math.prod(field_grid(fixed, options.field_spacing_mm).shape)
    wide = min(WIDE_VOXEL_BYTES * smaller, MOST_WIDE_BYTES) * (
        fixed.ndim == 3 and options.kind == "deformable"
    )
    images = channels * (CHANNEL_VOXEL_BYTES * smaller + SAMPLED_VOXEL_BYTES * larger)
    return max(WORKING_VOXEL_BYTES * smaller, wide) + images, output


def _coarser(spacing: float) -> float:
    return float(f"{spacing * COARSENING:.2g}")
