"""Pictures of an outline, drawn with Pillow while the image is still in memory."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from medmrf.files.atomic import replacing_file
from medmrf.files.jsontext import to_json
from medmrf.files.overlays.colours import COLOURS
from medmrf.files.overlays.panels import (
    GAP,
    OVERLAY_SIDE,
    VIEWS_FILE,
    enlarged,
    font,
    levels,
    one_above_another,
    read_views,
    side_by_side,
    write_layers,
)
from medmrf.files.overlays.views import VIEW_SIDE, View, centre_of, svg_path, views_of, window_of
from medmrf.imaging.case import Case
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array, Bools, Floats
from medmrf.segmentation.outline import Outline

# An overlay is a palette picture, which is encoded three times as fast: greys first, then the colours.
GREYS = 256 - len(COLOURS)
LEGEND_LINE = 20
DOT_RADIUS = 3


class Plane(NamedTuple):
    """A view with the 8-bit picture of each channel, or one in colour, and each mask's contours."""

    view: View
    pictures: list[Array]
    contours: dict[str, list[Floats]]


def draw_overlay(image: Image, outline: Outline) -> Pillow.Image:
    """Draw an outline on its image: one plane in 2D, three in 3D.

    Parameters
    ----------
    image : Image
        Colour is kept. Of other channels, the first is shown.
    outline : Outline
        Plain landmarks are dots. In a volume, those that lie off a plane are rings.

    Returns
    -------
    PIL.Image.Image
        The picture, with a legend.
    """
    return _overlay(_planes(image, outline), outline)


def write_outline_pictures(folder: Path, image: Image, outline: Outline) -> None:
    """Write `overlay.png` and the report's layers."""
    planes = _planes(image, outline)
    _overlay(planes, outline).save(folder / "overlay.png", compress_level=1)
    shown = {
        name: points
        for name, points in outline.landmarks.items()
        if image.ndim == 2 or name not in outline.masks
    }
    described = []
    for view, pictures, contours in planes:
        layers = {f"image{number or ''}": picture for number, picture in enumerate(pictures)}
        paths = {name: svg_path(pieces) for name, pieces in contours.items()}
        landmarks = {
            name: np.column_stack([view.place(points), outline.landmark_confidence[name]]).round(2)
            for name, points in shown.items()
        }
        described.append(write_layers(folder, view, layers) | {"paths": paths, "landmarks": landmarks})
    channels = () if image.is_colour else image.channels
    (folder / VIEWS_FILE).write_text(
        to_json({"views": described, "through": planes[0].view.through, "channels": channels})
    )


def truth_paths_file(folder: Path) -> Path:
    """Return where a result's true outlines are kept: outside its folder, which only a batch writes."""
    return folder.parent / ".truth" / f"{folder.name}.json"


def write_truth_paths(folder: Path, truth: Case) -> None:
    """Outline the truth in the planes that a result's pictures show."""
    if described := read_views(folder):
        views = views_of(truth.image.grid, tuple(described["through"]))
        paths = [
            {name: svg_path(lines) for name, lines in own.items()} for own in _contours(views, truth.masks)
        ]
        with replacing_file(truth_paths_file(folder)) as partial:
            partial.write_text(json.dumps(paths))


def _contours(views: Sequence[View], masks: Mapping[str, Bools]) -> list[dict[str, list[Floats]]]:
    """Each mask is taken once, since one that lies in a label map is made when asked for."""
    found = {name: [view.contours(view.cut(mask)) for view in views] for name, mask in masks.items()}
    return [{name: lines[number] for name, lines in found.items()} for number in range(len(views))]


def _planes(image: Image, outline: Outline) -> list[Plane]:
    loose = [points for name, points in outline.landmarks.items() if name not in outline.masks]
    through = centre_of(outline.masks.values(), loose, image.grid.shape) if image.ndim == 3 else (0, 0)
    views = views_of(image.grid, through)
    channels = []
    for voxels in [image.voxels] if image.is_colour else image.stacked:
        cuts = [view.cut(voxels) for view in views]
        window = window_of(cuts)
        channels.append([levels(np.moveaxis(cut, 0, -1) if image.is_colour else cut, window) for cut in cuts])
    return [
        Plane(view, [channel[number] for channel in channels], contours)
        for number, (view, contours) in enumerate(zip(views, _contours(views, outline.masks), strict=True))
    ]


def _overlay(planes: Sequence[Plane], outline: Outline) -> Pillow.Image:
    structures = tuple(dict.fromkeys([*outline.masks, *outline.landmarks]))
    strip = side_by_side([_panel(plane, outline, structures) for plane in planes])
    picture = one_above_another([strip, _legend(structures, strip.width)])
    greys = np.linspace(0, 255, GREYS).round().astype(np.uint8).repeat(3).tobytes()
    picture.putpalette(greys + bytes.fromhex("".join(COLOURS).replace("#", "")))
    if planes[0].pictures[0].ndim == 2:
        return picture
    coloured = picture.convert("RGB")
    behind = side_by_side([enlarged(plane.pictures[0], plane.view) for plane in planes])
    coloured.paste(behind, mask=Pillow.fromarray(np.asarray(strip) < GREYS))
    return coloured


def _panel(plane: Plane, outline: Outline, structures: Sequence[str]) -> Pillow.Image:
    view, scale = plane.view, OVERLAY_SIDE / VIEW_SIDE
    grey = np.atleast_3d(plane.pictures[0])[..., 0]
    panel = enlarged((grey * ((GREYS - 1) / 255)).astype(np.uint8), view)
    pen = ImageDraw.Draw(panel)
    for number, name in enumerate(structures):
        ink = GREYS + number % len(COLOURS)
        for line in plane.contours.get(name, ()):
            pen.line((line * scale).ravel().tolist(), ink, width=2)
        if name not in plane.contours:
            points = view.place(outline.landmarks[name]) * scale
            if view.axis is None and getattr(outline, "kinds", {}).get(name) != "points":
                pen.line(points.ravel().tolist(), ink, width=2)
            for point, is_near in zip(points.tolist(), view.near(outline.landmarks[name]), strict=True):
                pen.circle(point, DOT_RADIUS, ink if is_near else None, ink)
    return panel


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
    typeface = font()
    entry = Pillow.new("L", (int(typeface.getlength(name)) + LEGEND_LINE + 2 * GAP, LEGEND_LINE))
    pen = ImageDraw.Draw(entry)
    pen.rectangle((GAP, GAP + 1, LEGEND_LINE - GAP - 2, LEGEND_LINE - GAP - 1), GREYS + number % len(COLOURS))
    pen.text((LEGEND_LINE, LEGEND_LINE / 2), name, GREYS - 1, typeface, anchor="lm")
    return np.asarray(entry)
