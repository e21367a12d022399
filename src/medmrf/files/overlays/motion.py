"""Pictures of a motion correction: the curves over time, and how much each voxel still varies."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from medmrf.files.overlays.panels import enlarged, font, levels, one_above_another, side_by_side
from medmrf.files.overlays.views import views_of, window_of
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Bools

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
# A chart is drawn this many times too large and then shrunk, because Pillow's lines are jagged.
OVERSAMPLING = 3
WIDTH, HEIGHT = 800, 170
LEFT, TOP, RIGHT, BOTTOM = 56, 28, 16, 24


class Variation:
    """The deviation over time on the middle planes, as recorded and at rest, where pixels are `shown`."""

    def __init__(self, grid: Grid, shown: Bools) -> None:
        self._shown = np.broadcast_to(shown, grid.shape)
        self._views, self._count = views_of(grid, tuple(size // 2 for size in grid.shape)), 0
        self._moments = [np.zeros(()) for _ in self._views]

    def add(self, recorded: Image, resting: Image) -> None:
        self._count += 1
        for number, view in enumerate(self._views):
            planes = np.array([view.cut(recorded.voxels), view.cut(resting.voxels)], float)
            planes *= view.cut(self._shown)
            self._moments[number] = self._moments[number] + np.array([planes, planes**2])

    def write(self, path: Path) -> None:
        """Draw both on one scale, one above the other."""
        means = (moments / self._count for moments in self._moments)
        deviations = [np.sqrt(np.fmax(square - mean**2, 0)) for mean, square in means]
        window, rows = (0, window_of([both[0] for both in deviations])[1]), []
        for side, title in enumerate(("Deviation over time, as recorded", "After correction")):
            pairs = zip(deviations, self._views, strict=True)
            rows.append(side_by_side([enlarged(levels(both[side], window), view) for both, view in pairs]))
            ImageDraw.Draw(rows[-1]).text((6, 4), title, 255, font(), stroke_width=2, stroke_fill=0)
        one_above_another(rows).save(path)


def write_curves(path: Path, rows: Sequence[Mapping[str, Any]], charts: Mapping[str, Sequence[str]]) -> None:
    """Plot columns against the frame. `charts` gives each chart's title and columns."""
    frames = np.array([row["frame"] for row in rows])
    drawn = [
        _chart(
            title, frames, {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}
        )
        for title, names in charts.items()
    ]
    one_above_another(drawn).save(path)


def _chart(title: str, frames: np.ndarray, curves: Mapping[str, np.ndarray]) -> Pillow.Image:
    values = np.array(list(curves.values()))
    ticks = _ticks(min(np.nanmin(values), 0), max(np.nanmax(values), 0), 0.01)

    def place(frame: Any, value: Any) -> Any:
        x = np.interp(frame, frames[[0, -1]], (LEFT, WIDTH - RIGHT))
        return np.stack(np.broadcast_arrays(x, np.interp(value, ticks[[0, -1]], (HEIGHT - BOTTOM, TOP))), -1)

    large = Pillow.new("RGB", (OVERSAMPLING * WIDTH, OVERSAMPLING * HEIGHT), "white")
    lines = [("#dddddd", 1, place(frames[[0, -1]], tick)) for tick in ticks]
    colours = {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(curves)}
    lines += [(colours[name], 2, place(frames, curve)[np.isfinite(curve)]) for name, curve in curves.items()]
    for colour, width, points in lines:
        ImageDraw.Draw(large).line(
            (OVERSAMPLING * points).ravel().tolist(), colour, OVERSAMPLING * width, "curve"
        )
    chart = large.reduce(OVERSAMPLING)
    pen, left = ImageDraw.Draw(chart), float(LEFT)
    for tick in ticks:
        pen.text((LEFT - 8, place(frames[0], tick)[1]), f"{tick:g}", "#555555", font(), anchor="rm")
    for frame in np.intersect1d([frames[0], *_ticks(frames[0], frames[-1], 1)], frames):
        pen.text((place(frame, 0)[0], HEIGHT - BOTTOM + 6), f"{frame:g}", "#555555", font(), anchor="mt")
    for text, colour in (title, "black"), *(colours.items() if len(curves) > 1 else ()):
        pen.text((left, 6), text, colour, font())
        left += pen.textlength(text, font()) + 16
    return chart


def _ticks(low: float, high: float, least_step: float) -> np.ndarray:
    """Return about five round numbers that span a range."""
    wanted = max((high - low) / 5, least_step)
    power = 10.0 ** np.floor(np.log10(wanted))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= wanted)
    first = np.floor(low / step)
    return step * np.arange(first, max(np.ceil(high / step), first + 1) + 1) + 0.0
