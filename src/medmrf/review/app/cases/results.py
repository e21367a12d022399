"""A result's folder as masks and arrays that can be corrected, and back again."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from medmrf.files.annotations.points import read_landmarks
from medmrf.files.images.image_files import read_stored
from medmrf.files.jsontext import to_json
from medmrf.files.names import distinct_names, safe_name
from medmrf.files.overlays.drawing import write_outline_pictures
from medmrf.files.reading import reading
from medmrf.files.spreadsheets import read_table
from medmrf.files.stored.outlines import RESULT_FILE, OutlineFiles, read_result, write_outline, write_result
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.writing.burnt_text import without_burnt_text
from medmrf.files.writing.provenance import edited_files
from medmrf.imaging.image import Grid
from medmrf.review.corrections.correction import Correction
from medmrf.review.corrections.edits import Arrays, Change
from medmrf.review.corrections.following import fitting_meshes
from medmrf.review.corrections.layers import MaskLayers, Patch
from medmrf.runtime.errors import InputError
from medmrf.segmentation.outline import Outline, Stage

# What `result.json` says of the masks and pins. The rest describes the model's search, and stays.
FOLLOWING = ("sizes", "pieces", "pins")


def read_label_map(folder: Path) -> np.ndarray | None:
    """Read the one file that holds all masks, if there is one and none of them was edited."""
    result, path = read_result(folder), next(folder.glob("labels.*"), None)
    is_whole = path and set(result["label_values"]) == set(result["sizes"])
    if (
        not path
        or not is_whole
        or any(name.startswith(("masks/", "labels.")) for name in edited_files(folder))
    ):
        return None
    return read_stored(path, as_labels=True).voxels[0]


def read_masks(folder: Path, grid: Grid, labels: np.ndarray | None = None) -> MaskLayers:
    result = read_result(folder)
    if labels is not None and labels.shape == grid.shape:
        return MaskLayers.of_labels(labels, result["label_values"])
    found = OutlineFiles.find(folder).load_masks(grid, edited_files(folder))
    files = dict(zip(result["sizes"], distinct_names(result["sizes"]), strict=True))
    if missing := [name for name, file in files.items() if file not in found]:
        raise InputError(f"{folder}: the mask of {missing[0]} is missing; `medmrf segment` writes it again")
    return MaskLayers.of_masks({name: found[file] for name, file in files.items()}, result["label_values"])


def read_arrays(folder: Path, grid: Grid) -> Arrays:
    result, path, axes = read_result(folder), folder / "landmarks.csv", "zyx"[-grid.ndim :]
    names = {safe_name(name): name for name in result["structures"]}
    rows: dict[tuple[str, str], list[Any]] = {}
    if "landmarks.csv" in edited_files(folder):
        for file, points in read_landmarks(path, grid).items():
            rows |= {
                ("landmarks", names.get(file, file)): list(points),
                ("confidence", names.get(file, file)): [1.0] * len(points),
            }
    elif path.is_file() and len(path.read_bytes().splitlines()) > 1:
        for row in read_table(path, required=("structure", *axes, "confidence")):
            rows.setdefault(("landmarks", row["structure"]), []).append([float(row[axis]) for axis in axes])
            rows.setdefault(("confidence", row["structure"]), []).append(float(row["confidence"]))
    for pin in result["pins"]:
        rows.setdefault(("pins", pin["structure"]), []).append([pin["index"], *(pin[axis] for axis in axes)])
    arrays = {key: np.array(values, float) for key, values in rows.items()}
    for name, file in zip(result["sizes"], distinct_names(result["sizes"]), strict=True):
        if (mesh := folder / "meshes" / f"{file}.vtp").is_file():
            with reading(mesh, "a mesh"):
                vertices, cells, _ = (
                    np.array((part.text or "").split(), float)
                    for part in ElementTree.parse(mesh).iter("DataArray")
                )
            arrays["vertices", name] = grid.to_index(vertices.reshape(-1, 3))
            arrays["cells", name] = cells.astype(np.int32).reshape(-1, 3)
    return arrays


def write_corrected(
    folder: Path, correction: Correction, result: Mapping[str, Any], case: CaseFiles, exports: tuple[str, ...]
) -> dict[str, Any]:
    """Write all of a corrected result, given the original's `result`. Returns the summary's changed cells."""
    meshes, unmatched = fitting_meshes(
        correction.meshes, correction.masks, correction.reshaped, correction.image.grid
    )
    search = Stage("", 0.0, 0.0, "")
    points = correction.of_kind("landmarks"), correction.of_kind("confidence")
    outline = Outline(
        correction.image.grid,
        *points,
        meshes,
        correction.masks,
        search,
        (),
        0.0,
        (),
        result["label_values"],
        result.get("kinds", {}),
    )
    write_outline(folder, outline, case.image, exports, case.series)
    write_outline_pictures(
        folder, without_burnt_text(correction.image, case.image, outline.masks.values()), outline
    )
    cells = write_result(folder, outline, 0.0, correction.pins)
    following = {key: value for key, value in read_result(folder).items() if key in FOLLOWING}
    marked = {"corrected": True, "meshes_without_correspondence": unmatched}
    (folder / RESULT_FILE).write_text(to_json({**result, **following, **marked}, indent=1))
    return {
        name: cell
        for name, cell in cells.items()
        if name.startswith(tuple(f"{own}_" for own in result["sizes"]))
    }


def packed(change: Change) -> bytes:
    places = [[patch.layer, [[side.start, side.stop] for side in patch.box]] for patch in change.patches]
    arrays = [
        *(array for patch in change.patches for array in (patch.before, patch.after)),
        *change.arrays.values(),
    ]
    np.savez_compressed(content := io.BytesIO(), to_json([places, list(change.arrays)]), *arrays)
    return content.getvalue()


def read_change(path: Path) -> Change:
    with reading(path, "a step of correction"), np.load(path) as stored:
        arrays = (stored[f"arr_{number}"] for number in range(len(stored)))
        places, keys = json.loads(str(next(arrays)))
        patches = [
            Patch(layer, tuple(slice(*side) for side in box), next(arrays), next(arrays))
            for layer, box in places
        ]
        return Change(patches, {(what, name): next(arrays) for what, name in keys})
