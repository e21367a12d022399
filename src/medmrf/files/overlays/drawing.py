"""Pictures of results, drawn with Pillow while the images are still in memory.

Each result's folder gets one picture to look at, and under `pictures/` the layers that the report
stacks, described by `views.json`. The report therefore never reads an input image.
"""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from medmrf.files.atomic import replacing_file
from medmrf.files.jsontext import to_json
from medmrf.files.overlays.views import VIEW_SIDE, View, centre_of, svg_path, views_of
from medmrf.files.reading import reading
from medmrf.imaging.case import Case
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array, Floats
from medmrf.segmentation.outline import Outline

VIEWS_FILE = "pictures/views.json"

# Bright on grey, and the first five tell apart under the common kinds of colour blindness.
COLOURS = (
    *("#4cc9f0", "#ffd23f", "#ff5d73", "#3ddc97", "#c792ff", "#ff9f45"),
    *("#f7a8d8", "#b5e853", "#6c8cff", "#00c2b8", "#d9a066", "#f0f0c0"),
)
# An overlay is a palette picture, which is encoded three times as fast: greys first, then the colours.
GREYS = 256 - len(COLOURS)
# Pixels on the longer side of an overlay's plane: legible, and drawn in a few milliseconds.
OVERLAY_SIDE = 512
LEGEND_LINE = 20
GAP = 4
JPEG_QUALITY = 88
# Percentiles shown as black and white, so that a marker or a metal clip does not dim the rest.
WINDOW_PERCENTILES = 0.5, 99.5
WINDOW_SAMPLES_A_SIDE = 96
# A Jacobian is shown from this factor of shrinking (blue) to the same factor of growth (red).
JACOBIAN_FACTOR = 2.0
JACOBIAN_COLOURS = ("#2b6cdf", "#f4f4f4", "#e03a2f")
FOLD_COLOUR = (0, 255, 0)
UNCERTAINTY_COLOURS = ("#10102a", "#7b2382", "#ec6b3a", "#fdf3a7")
# How much of a colour map covers the image under it.
MAP_OPACITY = 0.65
# The sagittal plane of a pair lies at this share of the width, as the midline misses lungs and cortex.
OFF_MIDLINE = 0.35


def draw_overlay(image: Image, outline: Outline) -> Pillow.Image:
    """Return a picture of an outline on its image: one plane in 2D, three in 3D."""
    views, planes, contours = _outlined_planes(image, outline)
    return _overlay(views, planes, contours, outline)


def write_outline_pictures(folder: Path, image: Image, outline: Outline) -> None:
    """Write `overlay.png` and the report's layers."""
    views, planes, contours = _outlined_planes(image, outline)
    _overlay(views, planes, contours, outline).save(folder / "overlay.png", compress_level=1)
    described = []
    for view, plane, lines in zip(views, planes, contours, strict=True):
        paths = {name: svg_path(pieces) for name, pieces in lines.items()}
        described.append(_write_layers(folder, view, {"image": plane}) | {"paths": paths})
    if image.ndim == 2:
        described[0]["to_index"] = views[0].to_index()[:2]
        described[0]["landmarks"] = {
            name: np.column_stack([views[0].place(points), outline.landmark_confidence[name]]).round(2)
            for name, points in outline.landmarks.items()
        }
    (folder / VIEWS_FILE).write_text(to_json({"views": described, "through": views[0].through}))


def read_views(folder: Path) -> dict[str, Any]:
    """Return the description of a result's pictures, or nothing where it has none."""
    if not (folder / VIEWS_FILE).exists():
        return {}
    with reading(folder / VIEWS_FILE, "JSON"):
        return dict(json.loads((folder / VIEWS_FILE).read_bytes()))


def truth_paths_file(folder: Path) -> Path:
    """Return where a result's true outlines are kept: outside its folder, which only a batch writes."""
    return folder.parent / ".truth" / f"{folder.name}.json"


def write_truth_paths(folder: Path, truth: Case) -> None:
    """Outline the truth in the planes that a result's pictures show."""
    if described := read_views(folder):
        views = views_of(truth.image.grid, tuple(described["through"]))
        paths = [
            {name: svg_path(view.contours(mask)) for name, mask in truth.masks.items()} for view in views
        ]
        with replacing_file(truth_paths_file(folder)) as partial:
            partial.write_text(json.dumps(paths))


def write_registration_pictures(
    folder: Path, fixed: Image, before: Image, after: Image, jacobian: Image, uncertainty: Image
) -> None:
    """Write `before_after.png` and the report's layers. All images lie on the fixed grid.

    The fixed image is magenta and the moving one green, so that what is aligned looks grey.
    """
    through = [size // 2 for size in fixed.grid.shape]
    sideways = views_of(fixed.grid, tuple(through))[0].across
    through[sideways] = int(OFF_MIDLINE * fixed.grid.shape[sideways])
    views = views_of(fixed.grid, tuple(through))
    fixed_window, moving_window = _window(views, fixed.voxels), _window(views, after.voxels)
    most_uncertain = _window(views, uncertainty.voxels)[1]
    described, compared = [], []
    for view in views:
        still = _grey(view.cut(fixed.voxels), fixed_window)
        start, end = (_grey(view.cut(image.voxels), moving_window) for image in (before, after))
        growth = view.cut(jacobian.voxels)
        octaves = np.log(np.maximum(growth, 1e-6)) / math.log(JACOBIAN_FACTOR)
        layers = {
            "fixed": still,
            "warped": end,
            "before": np.dstack([still, start, still]),
            "after": np.dstack([still, end, still]),
            "jacobian": _colour_map(still, _grey(octaves, (-1, 1)), JACOBIAN_COLOURS),
            "uncertainty": _colour_map(
                still, _grey(view.cut(uncertainty.voxels), (0, most_uncertain)), UNCERTAINTY_COLOURS
            ),
        }
        layers["jacobian"][growth <= 0] = FOLD_COLOUR
        described.append(_write_layers(folder, view, layers))
        compared.append([_enlarged(layers[name], view) for name in ("before", "after")])
    rows = [_side_by_side(row) for row in zip(*compared, strict=True)]
    for row, title in zip(rows, ("before", "after"), strict=True):
        ImageDraw.Draw(row).text((GAP, GAP), title, "white", _font(), stroke_width=1, stroke_fill="black")
    sheet = _side_by_side(rows) if fixed.ndim == 2 else _one_above_another(rows)
    sheet.save(folder / "before_after.png", compress_level=1)
    scales = {
        "jacobian": {"colours": JACOBIAN_COLOURS, "from": 1 / JACOBIAN_FACTOR, "to": JACOBIAN_FACTOR},
        "uncertainty": {"colours": UNCERTAINTY_COLOURS, "from": 0, "to": most_uncertain},
    }
    unit = "mm" if fixed.grid.has_spacing else "px"
    (folder / VIEWS_FILE).write_text(to_json({"views": described, "scales": scales, "unit": unit}))


def _outlined_planes(
    image: Image, outline: Outline
) -> tuple[list[View], list[Array], list[dict[str, list[Floats]]]]:
    through = centre_of(list(outline.masks.values()), image.grid.shape) if image.ndim == 3 else (0, 0)
    views = views_of(image.grid, through)
    window = _window(views, image.voxels)
    planes = [_grey(view.cut(image.voxels), window) for view in views]
    contours = [{name: view.contours(mask) for name, mask in outline.masks.items()} for view in views]
    return views, planes, contours


def _overlay(
    views: list[View], planes: list[Array], contours: list[dict[str, list[Floats]]], outline: Outline
) -> Pillow.Image:
    structures = tuple(dict.fromkeys([*outline.masks, *outline.landmarks]))
    scale = OVERLAY_SIDE / VIEW_SIDE
    panels = []
    for view, plane, lines in zip(views, planes, contours, strict=True):
        panel = _enlarged((plane * ((GREYS - 1) / 255)).astype(np.uint8), view)
        pen = ImageDraw.Draw(panel)
        for number, name in enumerate(structures):
            for line in lines[name] if name in lines else [view.place(outline.landmarks[name])]:
                pen.line((line * scale).ravel().tolist(), GREYS + number % len(COLOURS), width=2)
        panels.append(panel)
    strip = _side_by_side(panels)
    picture = _one_above_another([strip, _legend(structures, strip.width)])
    greys = np.linspace(0, 255, GREYS).round().astype(np.uint8).repeat(3).tobytes()
    picture.putpalette(greys + bytes.fromhex("".join(COLOURS).replace("#", "")))
    return picture


def _legend(structures: Sequence[str], width: int) -> Pillow.Image:
    lines: list[list[Array]] = [[]]
    for number, name in enumerate(structures):
        entry = _legend_entry(name, number)[:, :width]
        if sum(part.shape[1] for part in [*lines[-1], entry]) > width:
            lines.append([])
        lines[-1].append(entry)
    legend = np.zeros((len(lines), LEGEND_LINE, width), np.uint8)
    for row, line in zip(legend, lines, strict=True):
        row[:, : sum(entry.shape[1] for entry in line)] = np.hstack(line)
    return Pillow.fromarray(legend.reshape(-1, width))


@cache
def _legend_entry(name: str, number: int) -> Array:
    font = _font()
    entry = Pillow.new("L", (int(font.getlength(name)) + LEGEND_LINE + 2 * GAP, LEGEND_LINE))
    pen = ImageDraw.Draw(entry)
    pen.rectangle((GAP, GAP + 1, LEGEND_LINE - GAP - 2, LEGEND_LINE - GAP - 1), GREYS + number % len(COLOURS))
    pen.text((LEGEND_LINE, LEGEND_LINE / 2), name, GREYS - 1, font, anchor="lm")
    return np.asarray(entry)


def _font() -> Any:
    return ImageFont.load_default(LEGEND_LINE * 0.6)


def _window(views: list[View], voxels: Array) -> tuple[float, float]:
    planes = [view.cut(voxels) for view in views]
    strides = [max(1, min(plane.shape) // WINDOW_SAMPLES_A_SIDE) for plane in planes]
    values = np.concatenate([p[::s, ::s].ravel() for p, s in zip(planes, strides, strict=True)], dtype=float)
    values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
    black, white = (float(values[round(share / 100 * (len(values) - 1))]) for share in WINDOW_PERCENTILES)
    return (black, white) if black < white else (float(values[0]), float(values[-1]))


def _grey(plane: Array, window: tuple[float, float]) -> Array:
    black, white = window
    levels = (plane.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.fmin(np.fmax(levels, 0), 255).astype(np.uint8)


def _colour_map(grey: Array, levels: Array, colours: Sequence[str]) -> Array:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    table = np.column_stack([np.interp(range(256), np.linspace(0, 255, len(stops)), c) for c in stops.T])
    return (MAP_OPACITY * table[levels] + (1 - MAP_OPACITY) * grey[..., None]).astype(np.uint8)


def _enlarged(plane: Array, view: View) -> Pillow.Image:
    width, height = (max(1, round(side * OVERLAY_SIDE / VIEW_SIDE)) for side in view.size)
    return Pillow.fromarray(plane).resize((width, height), Pillow.Resampling.BILINEAR)


def _side_by_side(panels: Sequence[Pillow.Image]) -> Pillow.Image:
    height = max(panel.height for panel in panels)
    strip = Pillow.new(panels[0].mode, (sum(panel.width + GAP for panel in panels) - GAP, height))
    left = 0
    for panel in panels:
        strip.paste(panel, (left, (height - panel.height) // 2))
        left += panel.width + GAP
    return strip


def _one_above_another(rows: Sequence[Pillow.Image]) -> Pillow.Image:
    return Pillow.fromarray(np.vstack([np.asarray(row) for row in rows]))


def _write_layers(folder: Path, view: View, layers: Mapping[str, Array]) -> dict[str, Any]:
    (folder / VIEWS_FILE).parent.mkdir(exist_ok=True)
    files = {name: f"pictures/{view.name}_{name}.jpg" for name in layers}
    for name, plane in layers.items():
        Pillow.fromarray(plane).save(folder / files[name], quality=JPEG_QUALITY, subsampling=0)
    return {"name": view.name, "size": view.size, "layers": files}
