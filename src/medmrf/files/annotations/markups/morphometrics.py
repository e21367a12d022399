"""Shape analysis's text formats: .pts, which counts pixels from 1, and tpsDig's .tps, whose y runs up."""

import re
from pathlib import Path

import numpy as np

from medmrf.files.annotations.markups.specimen import UNNAMED, Contour, Specimen
from medmrf.files.reading import read_text
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError


def read_pts(path: Path) -> list[Specimen]:
    head, _, rest = read_text(path).partition("{")
    body, closing, _ = rest.partition("}")
    count = re.search(r"n_points\s*:\s*(\d+)", head, re.IGNORECASE)
    if not closing or not count:
        raise InputError("a .pts file needs n_points and its points between braces")
    return [Specimen([Contour(UNNAMED, _points(body, int(count[1])), "pixel centres from 1")])]


def read_tps(path: Path) -> list[Specimen]:
    """Read every specimen. Its curves become structures; SCALE is left out, as the points are in pixels."""
    specimens: list[Specimen] = []
    _, *entries = re.split(r"(?m)^\s*([A-Za-z]\w*)\s*=[ \t]*(.*)$", "\n".join(read_text(path).splitlines()))
    for key, value, below in zip(map(str.upper, entries[::3]), entries[1::3], entries[2::3], strict=True):
        if key == "LM3":
            raise InputError("its points are 3D (LM3), and the format does not say in which coordinates")
        if key == "LM":
            specimens.append(Specimen([]))
        if key in ("LM", "POINTS") and int(value) > 0:
            contours = specimens[-1].contours
            name = UNNAMED if key == "LM" else f"curve_{1 + sum(each.name != UNNAMED for each in contours)}"
            contours.append(Contour(name, _points(below, int(value)), "pixels, y up"))
        elif key in ("IMAGE", "ID"):
            specimens[-1] = specimens[-1]._replace(image_names=(*specimens[-1].image_names, value.strip()))
    return specimens


def _points(text: str, count: int) -> Floats:
    # tpsDig follows the system's language, and may write decimal commas.
    numbers = np.array(text.replace(",", ".").split(), float)
    if len(numbers) != 2 * count:
        raise InputError(f"it announces {count} points, but {len(numbers) / 2:g} follow")
    return numbers.reshape(count, 2)
