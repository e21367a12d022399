"""What the viewer shows of one case from its folder alone: its figures, and the stored pictures."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image as Pillow
from PIL import ImageOps

from medmrf.batch.results.records import Record
from medmrf.files.overlays.drawing import truth_paths_file
from medmrf.files.overlays.panels import read_views
from medmrf.files.reading import reading
from medmrf.files.stored.outlines import read_result
from medmrf.files.writing.provenance import read_record
from medmrf.review.listing import Listing, key_of
from medmrf.review.rendering import data_address
from medmrf.runtime.errors import InputError

THUMBNAIL_SIZE = 660, 240
EIGHT_BITS = [[0, 255]]


def figures_of(listing: Listing, record: Record, folder: Path) -> dict[str, Any]:
    details: dict[str, Any] = {"key": key_of(record.id), "source": record.source, "notices": []}
    # Release 0.1.0 recorded absolute paths, with the targets of links.
    if (stored := read_record(folder)) and "origin" not in stored:
        details["source"] = ""
    if record.error:
        return details
    result = read_result(folder)
    names = result.get("structures", ())
    own = tuple(f"{name}_" for name in names)
    details |= {
        "values": {n: v for n, v in record.values.items() if isinstance(v, float) and not n.startswith(own)},
        "stages": result.get("stages") or result.get("levels"),
        "sizeUnit": result.get("size_unit"),
        "structures": [
            {
                "name": name,
                "size": result["sizes"].get(name),
                "expectedDice": record.values.get(f"{name}_expected_dice"),
            }
            for name in names
        ],
    }
    if (folder / "motion.png").is_file():
        charts = (folder / name for name in ("motion.png", "before_after.png"))
        details["charts"] = [
            data_address(path.read_bytes(), "image/png") for path in charts if path.is_file()
        ]
    if unusual := listing.unusual(record):
        details["notices"].append(["flagged", f"Among these cases, {' and '.join(unusual)}."])
    if failure := listing.scores.get(record.id, {}).get("failure"):
        details["notices"].append(["failed", f"Not scored: {failure}"])
    if record.status == "kept":
        details["notices"].append(
            ["", "The latest run did not redo this case, as that would undo your work on it."]
        )
    return details


def stored_pictures(folder: Path, with_truth: bool) -> dict[str, Any]:
    """Return the planes that were drawn with a result. The pictures are embedded, so they travel too."""
    stored = read_views(folder)
    if not stored:
        return {}
    truths = []
    if with_truth and truth_paths_file(folder).exists():
        with reading(truth_paths_file(folder), "JSON"):
            truths = json.loads(truth_paths_file(folder).read_bytes())
    views: list[dict[str, Any]] = [
        _view(folder, view) | {"truth": truths[n] if truths else {}} for n, view in enumerate(stored["views"])
    ]
    return {
        "isStored": True,
        "views": views,
        "channels": stored.get("channels", ()),
        "windows": dict.fromkeys(views[0]["layers"], EIGHT_BITS),
        "scales": stored.get("scales"),
        "hasTruth": bool(truths),
        "hasLandmarks": bool(views[0]["landmarks"]),
    }


def thumbnail_of(folder: Path) -> bytes:
    small = io.BytesIO()
    for name in "overlay.png", "before_after.png":
        with suppress(OSError), Pillow.open(folder / name) as picture:
            ImageOps.contain(picture.convert("RGB"), THUMBNAIL_SIZE).save(small, "JPEG", quality=80)
            return small.getvalue()
    raise InputError(f"{folder}: it has no overlay")


def _view(folder: Path, view: Mapping[str, Any]) -> dict[str, Any]:
    layers = {}
    for name, file in view["layers"].items():
        if name != "after":
            with (
                reading(path := folder / "pictures" / Path(file).name, "a picture"),
                Pillow.open(path) as picture,
            ):
                # The unregistered moving image is the green of `before`.
                component = 1 if name == "before" else None if picture.mode == "RGB" else 0
                address = data_address(path.read_bytes(), "image/jpeg")
                layers["moving" if name == "before" else name] = {"picture": address, "component": component}
    landmarks = [
        {"structure": name, "index": index, "x": x, "y": y, "confidence": confidence}
        for name, points in view.get("landmarks", {}).items()
        for index, (x, y, confidence) in enumerate(points)
    ]
    return {**view, "layers": layers, "landmarks": landmarks}
