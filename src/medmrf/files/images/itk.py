"""The layers and fields of a .seg.nrrd."""

from collections.abc import Mapping
from pathlib import Path

from medmrf.files.images.image_files import open_image, read_stored
from medmrf.files.images.placement import Placement
from medmrf.files.images.stored import Request
from medmrf.runtime.arrays import Array


def read_header_fields(path: Path) -> Mapping[str, str]:
    return open_image(path, Request()).fields


def read_itk(path: Path, as_labels: bool) -> tuple[Array, Placement]:
    stored = read_stored(path, as_labels=as_labels)
    return stored.voxels, stored.placement
