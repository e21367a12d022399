"""3D Slicer's markups: .fcsv and .mrk.json, in RAS or LPS."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from medmrf.files.annotations.coordinates import to_itk_world
from medmrf.files.annotations.markups.specimen import UNNAMED, Contour, Specimen, System
from medmrf.files.atomic import replacing_file
from medmrf.files.reading import read_text
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

SYSTEMS: dict[str, System] = {"0": "RAS", "RAS": "RAS", "1": "LPS", "LPS": "LPS"}
MM_PER_UNIT = {"mm": 1.0, "um": 0.001}
FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label"
# Slicer tells its own files by this address; nothing is fetched from it.
SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
# Fewer points make no contour, so their shared label is no structure's name.
CONTOUR_POINTS = 3


def read_fcsv(path: Path) -> list[Specimen]:
    # Slicer can leave a carriage return inside a row, after a node's ID.
    text = read_text(path).replace("\r,", ",")
    lines = [line.strip() for line in text.splitlines() if line.strip(", \t")]
    notes = (line.lstrip('"# ').partition("=") for line in lines if line.lstrip('"').startswith("#"))
    settings = {key.strip().lower(): value.strip(' ,"') for key, _, value in notes}
    columns = [name.strip().lower() for name in settings.get("columns", FCSV_COLUMNS).split(",")]
    rows = list(csv.DictReader([line for line in lines if not line.lstrip('"').startswith("#")], columns))
    points = np.array([[row["x"], row["y"], row["z"]] for row in rows], float)
    system = _system(settings.get("coordinatesystem", "RAS"))
    return [Specimen(_by_label(points, [row.get("label") or "" for row in rows], system))]


def read_markups_json(path: Path) -> list[Specimen]:
    contours = []
    for markup in json.loads(read_text(path))["markups"]:
        controls = markup.get("controlPoints", [])
        labels = [control.get("label", "") for control in controls]
        for control, label in zip(controls, labels, strict=True):
            if control.get("positionStatus", "defined") != "defined":
                raise InputError(f"the point {label!r} has not been placed")
        units = markup.get("coordinateUnits", "mm")
        scale = MM_PER_UNIT[units if isinstance(units, str) else units[0]]
        points = scale * np.array([control["position"] for control in controls], float).reshape(
            len(controls), 3
        )
        system = _system(markup.get("coordinateSystem", "LPS"))
        name = markup.get("name")
        contours += [Contour(name, points, system)] if name else _by_label(points, labels, system)
    return [Specimen(contours)]


def write_markups(path: str | Path, landmarks: Mapping[str, Floats], grid: Grid) -> None:
    """Write 3D Slicer's markups, with a list of points for each structure.

    Parameters
    ----------
    path : str or Path
        A name that ends in `.mrk.json`.
    landmarks : mapping of str to array of shape (points, ndim)
        The points, as indices of `grid`.
    grid : Grid
        The grid of their image.
    """
    markups = []
    for name, indices in landmarks.items():
        positions = to_itk_world(np.asarray(indices, float), grid).tolist()
        controls = [
            {
                "id": str(index + 1),
                "label": f"{name}-{index}",
                "position": position,
                "positionStatus": "defined",
            }
            for index, position in enumerate(positions)
        ]
        markups.append(
            {"type": "Fiducial", "name": name, "coordinateSystem": "LPS", "controlPoints": controls}
        )
    with replacing_file(path) as partial:
        partial.write_text(json.dumps({"@schema": SCHEMA, "markups": markups}, indent=1), encoding="utf-8")


def _system(code: str) -> System:
    if code.upper() not in SYSTEMS:
        raise InputError(f"its coordinate system is {code}, but must be RAS or LPS")
    return SYSTEMS[code.upper()]


def _by_label(points: Floats, labels: Sequence[str], system: System) -> list[Contour]:
    """Split runs of labels such as heart-1, heart-2, …, lung-1 into structures.

    A single run is named after Slicer's node, which tends to be named after the case, so it stays unnamed.
    """
    stems = [re.sub(r"[-_ ]*\d+$", "", label) for label in labels]
    starts = [index for index, stem in enumerate(stems) if index == 0 or stem != stems[index - 1]]
    runs = np.split(points, starts[1:])
    if 1 < len(runs) == len(set(stems)) and all(stems) and min(map(len, runs)) >= CONTOUR_POINTS:
        return [Contour(stems[start], run, system) for start, run in zip(starts, runs, strict=True)]
    return [Contour(UNNAMED, points, system)]
