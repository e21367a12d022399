"""elastix's `TransformParameters.N.txt`, with the earlier stages that it names, as ITK transforms."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import SimpleITK as sitk

from medmrf.files.reading import read_text
from medmrf.runtime.errors import InputError

ENTRY = re.compile(r'^\s*\((\w+)((?:"[^"]*"|[^")])*)\)', re.MULTILINE)
WORD = re.compile(r'"([^"]*)"|(\S+)')
LINEAR: Mapping[str, Callable[[int], Any]] = {
    "TranslationTransform": sitk.TranslationTransform,
    "EulerTransform": lambda ndim: sitk.Euler2DTransform() if ndim == 2 else sitk.Euler3DTransform(),
    "SimilarityTransform": lambda n: sitk.Similarity2DTransform() if n == 2 else sitk.Similarity3DTransform(),
    "AffineTransform": sitk.AffineTransform,
}
SPLINES = ("BSplineTransform", "RecursiveBSplineTransform")
# elastix has spelt this in two ways.
EARLIER = ("InitialTransformParameterFileName", "InitialTransformParametersFileName")

Entries = Mapping[str, list[str]]


def is_elastix(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and ENTRY.search(read_text(path)) is not None


def read_elastix(path: Path, read_field: Callable[[Path], Any]) -> tuple[list[Any], list[float], list[Path]]:
    """Return the stages from first to last, the fixed grid as ITK lists one, and the files that were read."""
    stages: list[Any] = []
    fixed: list[float] = []
    files = [path]
    while True:
        entries = {
            name: [quoted or bare for quoted, bare in WORD.findall(words)]
            for name, words in ENTRY.findall(read_text(path))
        }
        fixed = fixed or (_grid(entries, "") if "Size" in entries else [])
        if entries["Transform"] == ["DeformationFieldTransform"]:
            files.append(_beside(path, entries["DeformationFieldFileName"][0]))
            stages.insert(0, read_field(files[-1]))
        else:
            stages.insert(0, _stage(entries))
        earlier = next((entries[name][0] for name in EARLIER if entries.get(name)), "")
        if earlier in ("", "NoInitialTransform"):
            return stages, fixed, files
        if entries.get("HowToCombineTransforms") == ["Add"]:
            raise InputError("its stages are added, not composed; let transformix write their field")
        path = _beside(path, earlier)
        if any(map(path.samefile, files)):
            raise InputError("its stages name each other in a circle")
        files.append(path)


def _stage(entries: Entries) -> Any:
    (kind,), ndim = entries["Transform"], int(entries["FixedImageDimension"][0])
    if kind in LINEAR:
        transform = LINEAR[kind](ndim)
        if kind != "TranslationTransform":
            transform.SetCenter(_numbers(entries, "CenterOfRotationPoint"))
        if entries.get("ComputeZYX") == ["true"] and kind == "EulerTransform" and ndim == 3:
            transform.SetComputeZYX(True)
    elif kind in SPLINES and entries.get("UseCyclicTransform") != ["true"]:
        transform = sitk.BSplineTransform(ndim, int(entries.get("BSplineTransformSplineOrder", ["3"])[0]))
        if ndim * np.prod(_numbers(entries, "GridSize")) != len(entries["TransformParameters"]):
            raise InputError("its parameters do not fill its grid")
        transform.SetFixedParameters(_grid(entries, "Grid"))
    else:
        raise InputError(f"medmrf cannot apply elastix's {kind}; let transformix write its field")
    transform.SetParameters(_numbers(entries, "TransformParameters"))
    return transform


def _grid(entries: Entries, prefix: str) -> list[float]:
    size, origin, spacing = (np.array(_numbers(entries, prefix + n)) for n in ("Size", "Origin", "Spacing"))
    # elastix lists a direction by columns, and ITK by rows.
    direction = np.reshape(_numbers(entries, f"{prefix}Direction") or np.eye(len(size)), (len(size), -1)).T
    origin += direction @ (spacing * (_numbers(entries, f"{prefix}Index") or 0))
    return np.concatenate([size, origin, spacing, direction.ravel()]).tolist()


def _numbers(entries: Entries, name: str) -> list[float]:
    return list(map(float, entries.get(name, ())))


def _beside(path: Path, name: str) -> Path:
    """elastix writes the path that held when it ran, so a file of that name beside this one comes first."""
    for found in path.with_name(PureWindowsPath(name).name), path.parent / name, Path(name):
        if found.is_file() and not found.samefile(path):
            return found
    raise InputError(f"it needs {name}, which is not there")
