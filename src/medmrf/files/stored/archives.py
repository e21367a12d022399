"""A zip of one JSON description and named arrays. It holds no pickle, so opening one runs no code."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.files.atomic import replacing_file
from medmrf.files.limits import MAX_UNPACKED_BYTES, check_bytes
from medmrf.files.npy import declared_shape
from medmrf.files.reading import reading
from medmrf.runtime.arrays import Array

DESCRIPTION = "description.json"


def write_archive(
    path: str | Path, description: Mapping[str, Any], arrays: Mapping[str, Array], is_packed: bool = True
) -> None:
    """Write an archive atomically. Equal contents give equal bytes."""
    with replacing_file(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(_undated(DESCRIPTION), json.dumps(description, indent=1))
        for name, array in arrays.items():
            with archive.open(_undated(f"{name}.npy", is_packed), "w") as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(path: str | Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the description and the arrays."""
    path = Path(path)
    with reading(path, "a file that medmrf wrote"), zipfile.ZipFile(path) as archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()), MAX_UNPACKED_BYTES)
        description = {**json.loads(archive.read(DESCRIPTION))}
        arrays = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                if math.prod(declared_shape(archive, name)) > archive.getinfo(name).file_size:
                    raise EOFError(f"{name} ends early")
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    return description, arrays


def _undated(name: str, is_packed: bool = True) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.compress_type = zipfile.ZIP_DEFLATED if is_packed else zipfile.ZIP_STORED
    member.external_attr = 0o644 << 16
    return member
