"""A `.hdr` file with its `.img`: Analyze 7.5, placed as NiBabel and SPM do, or NIfTI in two files."""

from pathlib import Path

import numpy as np
from nibabel import Spm2AnalyzeImage
from nibabel.filename_parser import types_filenames

from medmrf.files.images.formats import nifti
from medmrf.files.images.placement import RAS_TO_LPS, Placement, mm_per
from medmrf.files.images.stored import Request, Stored
from medmrf.runtime.errors import InputError

# By the field `orient`, the sides of the patient that x, y and z run towards.
ORIENTATIONS = ("LAS", "LSA", "ASL", "LPS", "LIA", "AIL")
LPS_OF = dict(zip("LPSRAI", [*np.eye(3), *-np.eye(3)], strict=True))


def open_stored(path: Path, request: Request) -> Stored:
    header_file, voxel_file, matrix_file = _files(path)
    if not voxel_file.exists():
        raise InputError(f"its voxels, {voxel_file.name}, are missing")
    header = nifti.read_header(header_file, Spm2AnalyzeImage.header_class)
    if not isinstance(header, Spm2AnalyzeImage.header_class):
        return nifti.stored_by(header, voxel_file, header.get_data_offset(), nifti.placement_of(header))
    shape = nifti.size_of(header)[:3][::-1]
    header["pixdim"][1:4], has_spacing = nifti.spacing_of(header)
    if matrix_file.exists():
        to_lps = RAS_TO_LPS @ Spm2AnalyzeImage.from_filename(header_file).affine[:3]
    else:
        code = ord(header["orient"].tobytes())
        sides = ORIENTATIONS[code if code < len(ORIENTATIONS) else 0]
        # NiBabel takes every file as of the first orientation.
        to_lps = np.transpose([LPS_OF[side] for side in sides]) * (-1, 1, 1) @ header.get_best_affine()[:3]
    to_lps *= mm_per(header["vox_units"].item().decode("latin-1")) or 1
    placement = Placement.from_steps(shape, to_lps[:, : len(shape)], to_lps[:, 3], has_spacing)
    return nifti.stored_by(header, voxel_file, header.get_data_offset(), placement)


def data_files(path: Path) -> list[Path]:
    return [file for file in _files(path) if file != path and file.exists()]


def _files(path: Path) -> list[Path]:
    """Return the header, the voxels and SPM's matrix. Each may be gzipped on its own."""
    names = types_filenames(str(path), Spm2AnalyzeImage.files_types)
    plain = [Path(names[part].removesuffix(".gz")) for part in ("header", "image", "mat")]
    zipped = [file.with_name(f"{file.name}.gz") for file in plain]
    return [
        other if other.exists() and not file.exists() else file
        for file, other in zip(plain, zipped, strict=True)
    ]
