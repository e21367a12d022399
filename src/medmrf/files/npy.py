"""NumPy's arrays inside a zip file, whose size is judged before they are unpacked."""

import zipfile

import numpy as np

from medmrf.runtime.errors import InputError


def declared_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    with archive.open(name) as member:
        is_short = np.lib.format.read_magic(member) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(member)
    if dtype.kind not in "biuf":
        raise InputError(f"{name.removesuffix('.npy')} must hold real numbers, not {dtype}")
    return shape
