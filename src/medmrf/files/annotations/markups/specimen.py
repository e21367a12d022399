"""Points as another program wrote them."""

from typing import Literal, NamedTuple

from medmrf.runtime.arrays import Floats

# The structure of a file that names none. A file's own name will not do, as it differs between cases.
UNNAMED = "outline"

System = Literal[
    "LPS", "RAS", "pixel centres from 0", "pixel centres from 1", "pixel corners", "pixels, y up"
]


class Contour(NamedTuple):
    """Points as x, y[, z], with no change of origin or direction."""

    name: str
    points: Floats
    system: System


class Specimen(NamedTuple):
    """What a file holds for one image, and the names that it gives that image."""

    contours: list[Contour]
    image_names: tuple[str, ...] = ()
