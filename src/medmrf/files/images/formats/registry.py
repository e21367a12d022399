"""The image formats. A new one is a module and a line in `FORMATS`.

Its module has `open_stored(path, request)`, which returns a `Stored`. If it lists written endings it has
`write(path, image)`, and if it `has_data_files`, `data_files(path)`. The module is imported on first use,
as its library takes longer to load than a picture to read.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

HERE = "medmrf.files.images.formats"


@dataclass(frozen=True)
class Format:
    name: str
    module_name: str
    endings: tuple[str, ...]
    written_endings: tuple[str, ...] = ()
    has_data_files: bool = False

    @property
    def module(self) -> ModuleType:
        return import_module(self.module_name)


DICOM = Format("DICOM", "medmrf.files.images.dicom.series", (".dcm", ".dicom", ".ima"))
PICTURE = Format("picture", f"{HERE}.pictures", (".png", ".jpg", ".jpeg", ".bmp", ".gif"), (".png",))
TIFF = Format("picture", f"{HERE}.tiff", (".tif", ".tiff"), (".tif", ".tiff"), has_data_files=True)
FORMATS = [
    Format("NIfTI", f"{HERE}.nifti", (".nii.gz", ".nii"), (".nii.gz", ".nii")),
    Format("Analyze", f"{HERE}.analyze", (".hdr", ".hdr.gz", ".img", ".img.gz"), has_data_files=True),
    Format("NRRD", f"{HERE}.nrrd", (".seg.nrrd", ".nrrd", ".nhdr"), (".nrrd",), has_data_files=True),
    Format("MetaImage", f"{HERE}.metaimage", (".mha", ".mhd"), (".mha",), has_data_files=True),
    PICTURE,
    TIFF,
    DICOM,
]


def format_and_ending(path: Path) -> tuple[Format, str]:
    """Tell the format by the name's ending. A folder, and a file with any other ending, is DICOM."""
    name = path.name.lower()
    # Some scanners give DICOM files this ending.
    is_lone_img = name.endswith(".img") and not any(path.with_suffix(e).exists() for e in (".hdr", ".HDR"))
    known = ((each, ending) for each in FORMATS for ending in each.endings if name.endswith(ending))
    return (DICOM, "") if is_lone_img or path.is_dir() else next(known, (DICOM, ""))


def reader_of(path: Path) -> ModuleType:
    """Pictures are often renamed without being converted, so there the first bytes decide."""
    kind = format_and_ending(path)[0]
    if kind in (PICTURE, TIFF):
        with path.open("rb") as file:
            kind = TIFF if file.read(2) in (b"II", b"MM") else PICTURE
    return kind.module
