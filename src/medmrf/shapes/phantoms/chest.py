"""A synthetic chest radiograph.

The anatomy is drawn once, in a unit square with x across from the midline and y down. Each seed
bends, turns and scales it, and the shadows of the parts are then added up.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.case import Case
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill

SMALLEST_SIZE = 32
# Shadows are smooth, so larger pictures enlarge those of this many pixels a side.
LARGEST_CANVAS = 512
# Points along each side of a rib or vessel: enough to hide the corners.
BAND_POINTS = 16

# fmt: off
RIGHT_LUNG = [
    (-.115, .115), (-.19, .14), (-.265, .225), (-.315, .35), (-.35, .5), (-.372, .65), (-.376, .775),
    (-.355, .765), (-.3, .712), (-.21, .69), (-.125, .705), (-.108, .69), (-.115, .6), (-.088, .5),
    (-.062, .39), (-.055, .27), (-.058, .165),
]
LEFT_LUNG = [
    (.115, .115), (.19, .14), (.265, .225), (.315, .35), (.35, .5), (.372, .66), (.376, .81),
    (.355, .8), (.31, .752), (.245, .732), (.228, .68), (.19, .58), (.125, .49), (.085, .41),
    (.092, .33), (.058, .265), (.058, .165),
]
HEART = [
    (0, .455), (.1, .475), (.19, .575), (.236, .69), (.205, .755), (.08, .765), (-.05, .745),
    (-.108, .69), (-.118, .6), (-.085, .495),
]
CLAVICLE = [
    (.045, .222), (.1, .208), (.17, .172), (.24, .152), (.3, .145), (.306, .168), (.245, .18),
    (.18, .202), (.115, .243), (.052, .264),
]
HALF_BODY = [
    (.085, -.4), (.09, -.05), (.12, .04), (.25, .085), (.42, .115), (.6, .2), (.75, .42), (.6, .44),
    (.475, .39), (.44, .5), (.44, .75), (.43, 1.05), (.43, 1.5),
]
# fmt: on
LANDMARK_COUNTS = {"right_lung": 34, "left_lung": 34, "heart": 20, "right_clavicle": 20, "left_clavicle": 20}


def chest_phantom(seed: int, size: int = 256) -> Case:
    """Draw a radiograph with the landmarks and masks of both lungs, the heart and both clavicles.

    Parameters
    ----------
    seed : int
        Each gives another patient.
    size : int
        Pixels a side.

    Returns
    -------
    Case
    """
    from scipy import ndimage

    if size < SMALLEST_SIZE:
        raise InputError(f"a chest phantom needs at least {SMALLEST_SIZE} pixels a side, not {size}")
    random = np.random.default_rng(seed)
    organs = _organs(random)
    canvas = _Canvas.posed(random, min(size, LARGEST_CANVAS))
    shadows = _soft_tissue(canvas, organs, random) + _bones(canvas, organs, random)
    shadows = ndimage.zoom(shadows, size / canvas.size, order=1, mode="nearest", grid_mode=True)
    film = np.clip(shadows, 0, 1) ** random.uniform(0.85, 1.2) + random.normal(0, 0.015, shadows.shape)
    landmarks = {
        name: canvas.placed(_spline(organs[name], count)) * size - 0.5
        for name, count in LANDMARK_COUNTS.items()
    }
    masks = {name: fill(Mesh.polygon(points), (size, size)) for name, points in landmarks.items()}
    image = Image.from_array(np.rint(255 * np.clip(film, 0, 1)).astype(np.uint8))
    return Case(image, landmarks, masks, id=f"chest_{seed:03}")


@dataclass(frozen=True)
class _Canvas:
    """One patient's build and pose, and the pixels to draw them on."""

    size: int
    linear: Floats
    centre: Floats
    waves: Floats
    phases: Floats
    bends: Floats

    @classmethod
    def posed(cls, random: np.random.Generator, size: int) -> "_Canvas":
        angle = random.uniform(-0.09, 0.09)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = turn * random.uniform(0.88, 1.06) * random.uniform(0.94, 1.06, 2)
        centre = np.array([0.5, 0.48]) + random.uniform(-0.035, 0.035, 2)
        waves, phases = random.normal(0, 5, (2, 6)), random.uniform(0, 2 * np.pi, 6)
        return cls(size, linear, centre, waves, phases, random.normal(0, 0.005, (6, 2)))

    def placed(self, points: Floats) -> Floats:
        """Take anatomical (x, y) to (row, column), as shares of the picture's side."""
        bent = points + np.sin(points @ self.waves + self.phases) @ self.bends
        return ((bent - [0, 0.46]) @ self.linear.T + self.centre)[:, ::-1]

    def shadow(self, outlines: list[Floats], blur: float) -> Floats:
        """Count the outlines over each pixel, and blur by a share of the picture's side."""
        layers = np.zeros((self.size, self.size), np.float32)
        for outline in outlines:
            layers += fill(Mesh.polygon(self.placed(outline) * self.size - 0.5), layers.shape)
        return self.blurred(layers, blur)

    def blurred(self, layer: Floats, blur: float) -> Floats:
        from scipy import ndimage

        return ndimage.gaussian_filter(layer, blur * self.size, mode="nearest", truncate=3)


def _organs(random: np.random.Generator) -> dict[str, Floats]:
    """Vary the depth of the breath, the width of the heart and the slope of the shoulders."""
    organs = {"right_lung": np.array(RIGHT_LUNG), "left_lung": np.array(LEFT_LUNG), "heart": np.array(HEART)}
    breath, width, shrug = random.uniform(-0.14, 0.16), random.uniform(-0.17, 0.17), random.normal(0, 0.07)
    for points in organs.values():
        x, y = points.T
        x += width * x * np.exp(-((x / 0.27) ** 4) - ((y - 0.66) / 0.2) ** 2)
        y += breath * np.maximum(y - 0.45, 0)
    for name, side in ("right_clavicle", -1), ("left_clavicle", 1):
        x, y = np.array(CLAVICLE).T
        organs[name] = np.column_stack([side * x, y + (shrug + random.normal(0, 0.03)) * x])
    return organs


def _soft_tissue(canvas: _Canvas, organs: dict[str, Floats], random: np.random.Generator) -> Floats:
    half = np.array(HALF_BODY)
    body = [_spline(np.vstack([half, half[::-1] * [-1, 1]]))]
    lungs = [_spline(organs["right_lung"]), _spline(organs["left_lung"])]
    air = canvas.shadow(lungs, 0.005)
    belly = _spline([(-0.38, 0.8), (-0.2, 0.7), (0.2, 0.74), (0.38, 0.85), (0.36, 1.4), (-0.36, 1.4)])
    windpipe = _band([(0, -0.1), (0, 0.15), (-0.005, 0.37)], 0.016)
    stomach = _oval((random.uniform(0.17, 0.24), organs["heart"][4, 1] + 0.07), (0.055, 0.03))
    hila = [_oval((-0.115, 0.45), (0.025, 0.07)), _oval((0.13, 0.43), (0.025, 0.05))]
    grain = canvas.blurred(random.normal(size=air.shape).astype(np.float32), 0.008)
    markings = 0.045 * canvas.shadow(_vessels(random), 0.004) + 0.13 * canvas.shadow(hila, 0.02)
    return (
        0.04
        + 0.16 * canvas.shadow(body, 0.005)
        + 0.36 * canvas.shadow(body, 0.045)
        + 0.2 * canvas.shadow([belly], 0.04) * (1 - air)
        + 0.13 * canvas.shadow([_spline(organs["heart"])], 0.009)
        - 0.13 * canvas.shadow([windpipe, stomach], 0.008)
        - air * (0.2 + 0.24 * canvas.blurred(air, 0.03) - markings - 0.012 * grain / grain.std())
    )


def _vessels(random: np.random.Generator) -> list[Floats]:
    """Return tapering branches that fan out from each hilum."""
    branches = []
    for side in -1, 1:
        for bearing in np.linspace(-1.3, 1.35, 11):
            bearings = bearing + np.cumsum(random.normal(0, 0.22, 4))
            steps = random.uniform(0.04, 0.075) * np.column_stack([side * np.cos(bearings), np.sin(bearings)])
            path = np.cumsum(np.vstack([(side * 0.09, 0.44), steps]), axis=0)
            branches.append(_band(path, np.linspace(0.007, 0.001, BAND_POINTS)))
    return branches


def _bones(canvas: _Canvas, organs: dict[str, Floats], random: np.random.Generator) -> Floats:
    backs, fronts, shoulders = [], [], []
    top, pitch = random.uniform(0.1, 0.135), random.uniform(0.066, 0.074)
    for side in -1, 1:
        shoulders.append(_oval((side * 0.47, 0.23), (0.06, 0.062)))
        for rib in range(10):
            y = top + pitch * rib + random.normal(0, 0.002)
            drop = 0.06 + 0.007 * rib
            reach = side * np.interp(y + drop, [0.14, 0.225, 0.35, 0.5, 0.7], [0.2, 0.28, 0.33, 0.365, 0.39])
            back = [
                (side * 0.03, y + 0.012),
                (0.4 * reach, y),
                (0.8 * reach, y + 0.4 * drop),
                (reach, y + drop),
            ]
            backs.append(_band(back, 0.0125))
            front = [(reach, y + drop), (0.9 * reach, y + drop + 0.06), (0.52 * reach, y + drop + 0.125)]
            fronts.append(_band(front, 0.013))
    vertebrae = [_band([(0, y), (0, y + 0.025), (0, y + 0.05)], 0.036) for y in np.arange(-0.2, 1.3, 0.06)]
    clavicles = [_spline(organs["right_clavicle"]), _spline(organs["left_clavicle"])]
    return (
        0.085 * canvas.shadow(backs, 0.003)
        + 0.04 * canvas.shadow(fronts + shoulders, 0.005)
        + 0.06 * canvas.shadow(vertebrae, 0.005)
        + 0.08 * canvas.shadow([_band([(0, -0.3), (0, 0.5), (0, 1.4)], 0.05)], 0.02)
        + 0.15 * canvas.shadow(clavicles, 0.003)
    )


def _spline(knots: ArrayLike, count: int = 120) -> Floats:
    """Return points along the closed Catmull-Rom curve through the knots."""
    knots = np.asarray(knots, float)
    span, share = np.divmod(np.arange(count) * len(knots) / count, 1)
    before, start, end, after = (knots[(span.astype(int) + step) % len(knots)] for step in range(-1, 3))
    t = share[:, None]
    cubic = 3 * (start - end) + after - before
    return start + t / 2 * (end - before + t * (2 * before - 5 * start + 4 * end - after + t * cubic))


def _band(knots: ArrayLike, half_width: ArrayLike) -> Floats:
    """Return the outline of a ribbon along the polynomial curve through the knots."""
    knots = np.asarray(knots, float)
    coefficients = np.linalg.solve(np.vander(np.linspace(0, 1, len(knots))), knots)
    path = np.vander(np.linspace(0, 1, BAND_POINTS), len(knots)) @ coefficients
    across = np.gradient(path, axis=0)[:, ::-1] * [1, -1]
    across *= (half_width / np.linalg.norm(across, axis=1))[:, None]
    return np.vstack([path + across, (path - across)[::-1]])


def _oval(centre: tuple[float, float], radii: tuple[float, float]) -> Floats:
    angles = np.linspace(0, 2 * np.pi, 2 * BAND_POINTS, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre
