"""From a model of format 1 to one of format 2.

Format 1 named the classes of release 0.1.0, and left its settings in that release's code.
`format_1_settings.json` states them, so it gains a key whenever a model does, and no value in it may change.
"""

import json
from importlib.resources import files
from typing import Any

import numpy as np

from medmrf.runtime.arrays import Array


def from_format_1(content: Any, arrays: dict[str, Array]) -> dict[str, Any]:
    """Return the description of format 2. It refers to the same arrays, and to any that it adds."""
    settings = json.loads(files(__package__).joinpath("format_1_settings.json").read_text())
    old, is_2d = _plain(content), {"PictureModel": True, "VolumeModel": False}[content["class"]]
    thresholds = {name.replace("doubt", "expected_error"): value for name, value in old["limits"].items()}
    new = _picture_model(old, thresholds) if is_2d else _volume_model(old, thresholds, arrays)
    appearance = settings["descriptors" if "descriptor" in old["appearance"] else "network"]
    new |= {"label_values": old["label_values"], "appearance": _merged(appearance, old["appearance"])}
    return _merged(settings["2D" if is_2d else "3D"], new)


def _picture_model(old: Any, thresholds: dict[str, float]) -> dict[str, Any]:
    curves, shape = old["parts"]["curves"], {"poses": old["poses"], "parts": old["parts"]}
    return {
        "kinds": {curve["structure"]: "shape" if curve["is_closed"] else "points" for curve in curves},
        "regions": list(dict.fromkeys(curve["structure"] for curve in curves if curve["is_closed"])),
        "predictor": shape | {"worst_normal_misfit": thresholds.get("coarse_misfit")},
        "priors": [shape | {"are_exclusive": bool(old["label_values"])}],
        "quality": {"thresholds": thresholds},
    }


def _volume_model(old: Any, thresholds: dict[str, float], arrays: dict[str, Array]) -> dict[str, Any]:
    surfaces, frames = old["surfaces"], old["frames"]
    names, volumes = surfaces["template"]["structures"], arrays[surfaces["volume_ranges"]["array"]]
    arrays["least volumes"] = volumes[:, 0]
    cell = np.prod(old["appearance"]["architecture"]["blocks"], axis=0)
    prior = {key: surfaces[key] for key in ("template", "rotations", "piece_counts", "are_exclusive")}
    prior |= {"distances": surfaces["prior"], "region_statistics": surfaces["regions"]}
    return {
        "kinds": dict.fromkeys(names, "shape"),
        "regions": names,
        "normalisation": {"windows": [frames.get("window_hu")]},
        "predictor": {
            "frames": {"axes": frames["axes"], "spacing_mm": frames["spacing_mm"]},
            "patch_shape": (-(np.negative(frames["patch_shape"]) // cell) * cell).tolist(),
        },
        "priors": [prior | {"least_volumes_mm3": {"array": "least volumes"}, "data_term": old["data_term"]}],
        "quality": {
            "thresholds": thresholds,
            "volume_ranges_mm3": dict(zip(names, volumes.tolist(), strict=True)),
        },
    }


def _plain(value: Any) -> Any:
    """Drop the names of classes."""
    match value:
        case {"class": _, "fields": entries} | {"entries": entries}:
            return {key: _plain(entry) for key, entry in entries.items()}
        case [*items]:
            return [_plain(item) for item in items]
    return value


def _merged(settings: Any, learnt: Any) -> Any:
    match settings, learnt:
        case dict(), dict():
            return settings | {key: _merged(settings.get(key), value) for key, value in learnt.items()}
        case [dict() as own], [one]:
            return [_merged(own, one)]
    return learnt
