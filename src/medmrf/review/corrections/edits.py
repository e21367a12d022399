"""What a user can do to an outline, and what that changes."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.review.corrections.layers import MaskLayers, Patch
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.shapes.mesh import Mesh

if TYPE_CHECKING:
    from medmrf.segmentation.outline import Outline

Tool = Literal["pin", "unpin", "drag", "inside", "outside", "brush", "erase"]
# By what they are and whose: "landmarks", "confidence", "vertices", "cells", "pins" (rows of an index and a
# position), and "held" (voxels that clicks and strokes have decided).
Arrays = dict[tuple[str, str], Array]


@dataclass(frozen=True)
class Edit:
    """What a user did. `points` are array indices: a landmark's new place, a drag's two ends, or a stroke.

    `index` is the landmark's. A brush has a `radius` in world units, and keeps to its slice along `axis`.
    """

    tool: Tool
    structure: str
    points: Floats
    index: int = 0
    radius: float = 0.0
    axis: int | None = None


@dataclass
class Change:
    """What an edit did. Doing it again needs neither the model nor the image."""

    patches: list[Patch] = field(default_factory=list)
    arrays: Arrays = field(default_factory=dict)


def check(edit: Edit, grid: Grid, masks: MaskLayers, arrays: Arrays) -> None:
    tool, structure, points, index, radius, axis = astuple(edit)
    if tool not in get_args(Tool):
        raise InputError(f"there is no tool {tool}")
    if tool in ("pin", "unpin") and index not in range(len(arrays.get(("landmarks", structure), ()))):
        raise InputError(f"{structure} has no landmark {index}")
    if tool not in ("pin", "unpin") and structure not in masks:
        raise InputError(f"{structure} has no mask to correct")
    counts = {"unpin": 0, "pin": 1, "drag": 2}
    if tool != "unpin" and points.shape != (counts.get(tool, max(len(points), 1)), grid.ndim):
        raise InputError(f"points of shape {points.shape} do not suit {tool} in {grid.ndim}D")
    if tool != "unpin" and not ((points >= -0.5) & (points <= np.array(grid.shape) - 0.5)).all():
        raise InputError("a point lies outside the image")
    if not 0 <= radius < math.inf or axis not in (None, *range(grid.ndim)):
        raise InputError("the brush needs a finite radius, and one of the image's axes")


def arrays_of(outline: "Outline") -> Arrays:
    """A 2D result keeps no meshes, so only a volume's are followed."""
    meshes: Mapping[str, Mesh] = outline.meshes if outline.grid.ndim == 3 else {}
    return (
        {("landmarks", name): points for name, points in outline.landmarks.items()}
        | {("confidence", name): values for name, values in outline.landmark_confidence.items()}
        | {("vertices", name): mesh.vertices for name, mesh in meshes.items()}
        | {("cells", name): mesh.cells for name, mesh in meshes.items()}
    )
