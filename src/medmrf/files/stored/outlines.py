"""The folder that holds what a model found in one image."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medmrf.files.annotations.points import read_landmarks, write_landmarks
from medmrf.files.annotations.truth import read_labels_on, read_mask
from medmrf.files.images.image_files import format_of, output_suffix, read_grid, stem_of, write_image
from medmrf.files.jsontext import to_json
from medmrf.files.names import distinct_names, safe_name
from medmrf.files.reading import reading
from medmrf.files.writing.provenance import read_json
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.outline import Outline, Stage
from medmrf.shapes.pieces import piece_sizes

FORMAT_VERSION = 1
RESULT_FILE = "result.json"
EXPORTS = ("slicer", "dicom-seg")
CUBIC_MM_IN_ML = 1000
SIZE_DECIMALS = 3


def write_outline(
    folder: Path, outline: Outline, source: Path, exports: Collection[str] = (), series: str | None = None
) -> None:
    """Write landmarks, masks, the label map and meshes, in the formats that suit the input `source`."""
    grid, suffix = outline.grid, output_suffix(source, outline.grid.ndim)
    file_names = dict(zip(outline.masks, distinct_names(outline.masks), strict=True))
    if outline.landmarks:
        write_landmarks(folder / "landmarks.csv", outline.landmarks, grid, outline.landmark_confidence)
    for structure, mask in outline.masks.items():
        write_image(folder / "masks" / f"{file_names[structure]}{suffix}", Image(mask, grid))
    if outline.label_values and outline.masks:
        write_image(folder / f"labels{suffix}", Image(outline.label_map(), grid))
    if grid.ndim == 3:
        from medmrf.files.annotations.meshes import write_mesh

        for structure, mesh in outline.meshes.items():
            for ending in (".vtp", ".stl"):
                write_mesh(folder / "meshes" / f"{file_names[structure]}{ending}", mesh, grid)
    if "slicer" in exports and outline.landmarks:
        from medmrf.files.annotations.markups.slicer import write_markups

        write_markups(folder / "landmarks.mrk.json", outline.landmarks, grid)
    if "dicom-seg" in exports and outline.masks:
        from medmrf.files.annotations.dicom_seg import write_dicom_seg

        write_dicom_seg(folder / "segmentation.dcm", outline.masks, source, series=series)


def write_result(
    folder: Path, outline: Outline, seconds: float, pins: Mapping[tuple[str, int], Floats]
) -> dict[str, Any]:
    """Write `result.json`, and return the outline's row of the summary."""
    unit, sizes = structure_sizes(outline.masks, outline.grid)
    each, pieces = _voxel_size(outline.grid)[1], outline.piece_sizes
    result = {
        "format": "medmrf-outline",
        "format_version": FORMAT_VERSION,
        "needs_review": outline.needs_review,
        "review_reasons": outline.review_reasons,
        "confidence": outline.confidence,
        "expected_dice": outline.expected_dice,
        "seconds": seconds,
        # Later stages move the landmarks, so these three describe that stage's answer and not the files.
        "energy_stage": outline.search.name,
        "energy": outline.search.energy,
        "lower_bound": outline.search.lower_bound,
        "gap": outline.search.gap,
        "structures": list(dict.fromkeys([*outline.masks, *outline.landmarks])),
        "label_values": outline.label_values,
        "sizes": sizes,
        "size_unit": unit,
        "kinds": outline.kinds,
        "pieces": {name: {"count": len(counts), "sizes": each * counts} for name, counts in pieces.items()},
        "grid": {"size": outline.grid.shape[::-1], "spacing": outline.grid.spacing[::-1]},
        "pins": [
            {"structure": structure, "index": index, **dict(zip("xyz", position[::-1], strict=False))}
            for (structure, index), position in pins.items()
        ],
        "stages": [_described(stage) for stage in outline.stages],
    }
    (folder / RESULT_FILE).write_text(to_json(result, indent=1))
    return {
        "needs_review": outline.needs_review,
        "review_reasons": "; ".join(outline.review_reasons),
        "confidence": round(float(outline.confidence), 4),
        "gap": float(f"{outline.search.gap:.3g}"),
        "seconds": round(seconds, 3),
        **{f"{name}_{unit}": round(size, SIZE_DECIMALS) for name, size in sizes.items()},
        **{f"{name}_pieces": len(counts) for name, counts in pieces.items()},
        **{f"{name}_expected_dice": round(dice, 3) for name, dice in outline.expected_dice.items()},
    }


def corrected_sizes(folder: Path, edited: Collection[str]) -> dict[str, float | None]:
    """Return the summary's sizes as the edited masks give them. What cannot be measured is left empty."""
    if not any(name.startswith(("masks/", "labels.")) for name in edited):
        return {}
    result = read_json(folder / RESULT_FILE)
    unit, names = result.get("size_unit", ""), list(result.get("sizes", ()))
    cells: dict[str, float | None] = dict.fromkeys(
        [*(f"{name}_{unit}" for name in names), *(f"{name}_pieces" for name in result.get("pieces", ()))]
    )
    with suppress(InputError, StopIteration):
        files = OutlineFiles.find(folder)
        masks = files.load_masks(grid := _grid_of(files, result, edited), edited)
        found_unit, each = _voxel_size(grid)
        for name, mask in zip(names, map(masks.get, distinct_names(names)), strict=True):
            if mask is not None and found_unit == unit:
                cells[f"{name}_{unit}"] = round(np.count_nonzero(mask) * each, SIZE_DECIMALS)
            if mask is not None and name in result.get("pieces", ()):
                cells[f"{name}_pieces"] = len(piece_sizes(mask))
    return cells


def _grid_of(files: "OutlineFiles", result: Mapping[str, Any], edited: Collection[str]) -> Grid:
    """A picture holds no spacing, so that comes from the result."""
    unedited_first = sorted(files.masks.values(), key=lambda mask: f"masks/{mask.name}" in edited)
    grid = read_grid(next(iter(unedited_first)))
    if grid.has_spacing or "grid" not in result or result["size_unit"] in ("px", "voxels"):
        return grid
    return Grid.upright(result["grid"]["size"][::-1], result["grid"]["spacing"][::-1])


def _voxel_size(grid: Grid) -> tuple[str, float]:
    """Return the unit of sizes, and one voxel's volume or area in it."""
    if not grid.has_spacing:
        return "px" if grid.ndim == 2 else "voxels", 1.0
    return ("mm2", grid.voxel_size) if grid.ndim == 2 else ("ml", grid.voxel_size / CUBIC_MM_IN_ML)


def structure_sizes(masks: Mapping[str, Bools], grid: Grid) -> tuple[str, dict[str, float]]:
    """Return a unit, and each mask's volume or area in it."""
    unit, each = _voxel_size(grid)
    return unit, {name: float(np.count_nonzero(mask) * each) for name, mask in masks.items()}


def read_result(folder: Path) -> dict[str, Any]:
    """Read the `result.json` of an outline or of a registration."""
    with reading(folder / RESULT_FILE, "a result"):
        return dict(json.loads((folder / RESULT_FILE).read_bytes()))


class StoredOutline(NamedTuple):
    """An outline as it is on disk now, with any corrections that the user made."""

    landmarks: Mapping[str, Floats]
    masks: Mapping[str, Bools]
    label_values: Mapping[str, int]


class OutlineFiles(NamedTuple):
    """What a result's folder holds. Masks from another program need no `result.json` beside them."""

    folder: Path
    landmarks: tuple[str, ...]
    masks: Mapping[str, Path]
    label_values: Mapping[str, int]
    kinds: Mapping[str, str]

    @classmethod
    def find(cls, folder: Path) -> "OutlineFiles":
        result = read_result(folder) if (folder / RESULT_FILE).exists() else {}
        masks = {stem_of(path): path for path in _images(folder / "masks", "[!.]*")}
        structures = tuple(map(safe_name, result.get("structures", ())))
        ordered = {name: masks[name] for name in structures if name in masks} | masks
        values = {safe_name(name): value for name, value in result.get("label_values", {}).items()}
        kinds = {safe_name(name): kind for name, kind in result.get("kinds", {}).items()}
        return cls(folder, structures, ordered, values, kinds)

    def load(self, grid: Grid, edited: Collection[str] = ()) -> StoredOutline:
        points = self.folder / "landmarks.csv"
        landmarks = read_landmarks(points, grid) if points.exists() else {}
        return StoredOutline(landmarks, self.load_masks(grid, edited), self.label_values)

    def load_masks(self, grid: Grid, edited: Collection[str] = ()) -> dict[str, Bools]:
        """A label map that is among the `edited` files outranks the masks that are not."""
        masks = {name: read_mask(path, grid) for name, path in self.masks.items()}
        for path in _images(self.folder, "labels.*"):
            if path.name in edited:
                labels = read_labels_on(path, grid).voxels
                corrected = {name for name, mask in self.masks.items() if f"masks/{mask.name}" in edited}
                masks |= {n: labels == value for n, value in self.label_values.items() if n not in corrected}
        return masks


def _images(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if format_of(path) != "DICOM")


def _described(stage: Stage) -> dict[str, Any]:
    return {**vars(stage), "gap": stage.gap}
