"""A pair's corresponding points and label maps, which score a registration or guide it."""

from pathlib import Path

from medmrf.files.annotations.points import read_points
from medmrf.files.annotations.truth import read_label_maps
from medmrf.files.tables.pairs import PairFiles
from medmrf.imaging.image import Grid, LabelMap
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError


def read_pair_points(pair: PairFiles, fixed: Grid, moving: Grid) -> list[Floats]:
    """Return both images' world points, or nothing if the pair has none."""
    files = zip(truth_files(pair, "points"), (fixed, moving), strict=False)
    points = [grid.to_world(read_points(path, grid)) for path, grid in files]
    if points and len(points[0]) != len(points[1]):
        raise InputError(
            f"{pair.fixed_points} has {len(points[0])} fixed points, "
            f"but {pair.moving_points} has {len(points[1])} moving points"
        )
    return points


def read_pair_labels(pair: PairFiles, fixed: Grid, moving: Grid) -> list[LabelMap]:
    files = list(zip(truth_files(pair, "labels"), (fixed, moving), strict=False))
    return read_label_maps(files) if files else []


def truth_files(pair: PairFiles, kind: str) -> list[Path]:
    paths = [path for side in ("fixed", "moving") if (path := getattr(pair, f"{side}_{kind}"))]
    if len(paths) == 1:
        raise InputError(f"a pair needs both fixed_{kind} and moving_{kind}, or neither")
    return paths
