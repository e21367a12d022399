"""Pictures of a registered pair."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import PNG, png_encode
from PIL import ImageDraw

from medmrf.files.jsontext import to_json
from medmrf.files.overlays.panels import (
    GAP,
    VIEWS_FILE,
    enlarged,
    font,
    levels,
    one_above_another,
    side_by_side,
    write_layers,
)
from medmrf.files.overlays.views import views_of, window_of
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Array
from medmrf.runtime.threads import run_tasks

# A Jacobian is shown from this factor of shrinking (blue) to the same factor of growth (red).
JACOBIAN_FACTOR = 2.0
JACOBIAN_COLOURS = ("#2b6cdf", "#f4f4f4", "#e03a2f")
FOLD_COLOUR = (0, 255, 0)
UNCERTAINTY_COLOURS = ("#10102a", "#7b2382", "#ec6b3a", "#fdf3a7")
# How much of a colour map covers the image under it.
MAP_OPACITY = 0.65
# The sagittal plane of a pair lies at this share of the width, as the midline misses lungs and cortex.
OFF_MIDLINE = 0.35


def first_place(grid: Grid) -> tuple[int, ...]:
    """Return the voxel through which a pair is first seen."""
    through = [size // 2 for size in grid.shape]
    sideways = views_of(grid, tuple(through))[0].across
    through[sideways] = int(OFF_MIDLINE * grid.shape[sideways])
    return tuple(through)


def scales_of(most_uncertain: float, grid: Grid) -> dict[str, dict[str, Any]]:
    """Describe the colour scales of the two maps."""
    unit = "mm" if grid.has_spacing else "px"
    return {
        "jacobian": {"colours": JACOBIAN_COLOURS, "from": 1 / JACOBIAN_FACTOR, "to": JACOBIAN_FACTOR},
        "uncertainty": {"colours": UNCERTAINTY_COLOURS, "from": 0, "to": most_uncertain, "unit": unit},
    }


def write_registration_pictures(
    folder: Path, fixed: Image, before: Image, after: Image, jacobian: Image, uncertainty: Image
) -> None:
    """Write `before_after.png` and the report's layers. All images lie on the fixed grid.

    The fixed image is magenta and the moving one green, so that what is aligned looks grey.
    """
    fixed, before, after = (image.grey().channel(0) for image in (fixed, before, after))
    views = views_of(fixed.grid, first_place(fixed.grid))
    fixed_window, moving_window, (_, most_uncertain) = (
        window_of([view.cut(image.voxels) for view in views]) for image in (fixed, after, uncertainty)
    )
    writers, compared = [], []
    for view in views:
        still = levels(view.cut(fixed.voxels), fixed_window)
        start, end = (levels(view.cut(image.voxels), moving_window) for image in (before, after))
        growth = view.cut(jacobian.voxels)
        octaves = np.log(np.maximum(growth, 1e-6)) / math.log(JACOBIAN_FACTOR)
        layers = {
            "fixed": still,
            "warped": end,
            "before": np.dstack([still, start, still]),
            "after": np.dstack([still, end, still]),
            "jacobian": _colour_map(still, levels(octaves, (-1, 1)), JACOBIAN_COLOURS),
            "uncertainty": _colour_map(
                still, levels(view.cut(uncertainty.voxels), (0, most_uncertain)), UNCERTAINTY_COLOURS
            ),
        }
        layers["jacobian"][growth <= 0] = FOLD_COLOUR
        writers.append(partial(write_layers, folder, view, layers))
        compared.append([enlarged(layers[name], view) for name in ("before", "after")])
    rows = [side_by_side(row) for row in zip(*compared, strict=True)]
    for row, title in zip(rows, ("before", "after"), strict=True):
        ImageDraw.Draw(row).text((GAP, GAP), title, "white", font(), stroke_width=1, stroke_fill="black")
    sheet = side_by_side(rows) if fixed.ndim == 2 else one_above_another(rows)
    _, *described = run_tasks([partial(_write_png, folder / "before_after.png", np.asarray(sheet)), *writers])
    scales = scales_of(most_uncertain, fixed.grid)
    (folder / VIEWS_FILE).write_text(to_json({"views": described, "scales": scales}))


def _write_png(path: Path, colours: Array) -> None:
    """Pillow would try every filter on every row, which takes over twice as long."""
    path.write_bytes(png_encode(colours, level=1, filter=PNG.FILTER.UP, strategy=PNG.STRATEGY.RLE))


def _colour_map(grey: Array, shades: Array, colours: Sequence[str]) -> Array:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    table = np.column_stack([np.interp(range(256), np.linspace(0, 255, len(stops)), c) for c in stops.T])
    return (MAP_OPACITY * table[shades] + (1 - MAP_OPACITY) * grey[..., None]).astype(np.uint8)
