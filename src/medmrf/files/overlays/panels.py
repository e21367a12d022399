"""Planes as Pillow pictures, and the layers of a result that the report stacks.

The layers lie under `pictures/`, described by `views.json`. The report therefore never reads an input image.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow
from PIL import ImageFont

from medmrf.files.overlays.views import VIEW_SIDE, View
from medmrf.files.reading import reading
from medmrf.runtime.arrays import Array

VIEWS_FILE = "pictures/views.json"
# Pixels on the longer side of an overlay's plane: legible, and drawn in a few milliseconds.
OVERLAY_SIDE = 512
FONT_PIXELS = 12
GAP = 4
JPEG_QUALITY = 88


def read_views(folder: Path) -> dict[str, Any]:
    """Return the description of a result's pictures, or nothing where it has none."""
    if not (folder / VIEWS_FILE).exists():
        return {}
    with reading(folder / VIEWS_FILE, "JSON"):
        return dict(json.loads((folder / VIEWS_FILE).read_bytes()))


def font() -> Any:
    return ImageFont.load_default(FONT_PIXELS)


def levels(plane: Array, window: tuple[float, float]) -> Array:
    black, white = window
    levels = (plane.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.fmin(np.fmax(levels, 0), 255).astype(np.uint8)


def enlarged(plane: Array, view: View) -> Pillow.Image:
    width, height = (max(1, round(side * OVERLAY_SIDE / VIEW_SIDE)) for side in view.size)
    return Pillow.fromarray(plane).resize((width, height), Pillow.Resampling.BILINEAR)


def side_by_side(panels: Sequence[Pillow.Image]) -> Pillow.Image:
    height = max(panel.height for panel in panels)
    strip = Pillow.new(panels[0].mode, (sum(panel.width + GAP for panel in panels) - GAP, height))
    left = 0
    for panel in panels:
        strip.paste(panel, (left, (height - panel.height) // 2))
        left += panel.width + GAP
    return strip


def one_above_another(rows: Sequence[Pillow.Image]) -> Pillow.Image:
    return Pillow.fromarray(np.vstack([np.asarray(row) for row in rows]))


def write_layers(folder: Path, view: View, layers: Mapping[str, Array]) -> dict[str, Any]:
    (folder / VIEWS_FILE).parent.mkdir(exist_ok=True)
    files = {name: f"pictures/{view.name}_{name}.jpg" for name in layers}
    for name, plane in layers.items():
        Pillow.fromarray(plane).save(folder / files[name], quality=JPEG_QUALITY, subsampling=0)
    return view.described() | {"layers": files}
