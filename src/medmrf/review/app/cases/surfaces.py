"""The surfaces of a volume's masks, coarse enough to turn smoothly in a browser."""

import base64

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid
from medmrf.review.corrections.layers import MaskLayers
from medmrf.review.corrections.windows import Window
from medmrf.runtime.arrays import Array
from medmrf.shapes.geometry import vertex_normals
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.remeshing import neighbour_means

MOST_SAMPLES = 2**22
# Shared among the structures. A surface has about as many triangles as a twentieth of its cells.
MOST_CELLS = 2_000_000
SMOOTHING_CELLS = 0.7
EASING_ROUNDS = 6


def surfaces_of(masks: MaskLayers, grid: Grid) -> list[dict[str, str]]:
    """Return each surface's vertices in LPS, scaled into the unit ball, with normals and triangles."""
    from skimage.measure import marching_cubes

    sample, found = Window.whole(grid, MOST_SAMPLES), {}
    samples = [np.ascontiguousarray(sample.cut(layer)) for layer in masks.layers]
    for name, (layer, value) in masks.places.items():
        voxels = np.argwhere(samples[layer] == value) * sample.steps
        if not len(voxels):
            continue
        window = Window.around(voxels, sample.grid.spacing.max(), grid, MOST_CELLS / max(len(masks), 4))
        cells = np.pad(window.cut(masks.layers[layer]) == value, 2)
        # A thin part must not be smoothed away.
        shares = np.maximum(smooth(cells, SMOOTHING_CELLS), 0.55 * cells)
        vertices, triangles, *_ = marching_cubes(shares, 0.5)
        mesh = Mesh(window.grid.to_world(vertices - 2), triangles)
        found[name] = *_eased(mesh), triangles
    if not found:
        return []
    points = np.concatenate([vertices for vertices, _, _ in found.values()])
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    radius = np.linalg.norm(points - centre, axis=1).max()
    return [
        {
            "name": name,
            "vertices": _text((vertices - centre) / radius, "<f4"),
            "normals": _text(normals, "<f4"),
            "triangles": _text(triangles, "<u4"),
        }
        for name, (vertices, normals, triangles) in found.items()
    ]


def _eased(mesh: Mesh) -> tuple[Array, Array]:
    """Return vertices and normals without the voxels' steps."""
    means = neighbour_means(mesh)
    vertices = means @ mesh.vertices
    normals = vertex_normals(mesh.moved_to(vertices))
    for _ in range(EASING_ROUNDS):
        normals = means @ normals
    return vertices, normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12)


def _text(values: Array, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
