"""The table of cases: images with their truth."""

import re
from dataclasses import replace
from pathlib import Path

from medmrf.files.annotations.values.drawings import Code, Names, code_of
from medmrf.files.images.image_files import stem_of
from medmrf.files.names import check_ids, folded, path_in, safe_name
from medmrf.files.spreadsheets import TYPED_WIDE, Row, read_table
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.tables.channels import chosen_channel, image_cells, named_paths
from medmrf.files.tables.datasets import is_dataset, read_dataset_folder
from medmrf.runtime.errors import InputError

COLUMNS = (
    "id",
    "image",
    "patient",
    "patient_id",
    "series",
    "spacing_mm",
    "landmarks",
    "labels",
    "probabilities",
)
PREFIXES = ("image:", "mask:", "landmarks:")
NAMED_CODE = re.compile(r"(?:(\d{1,18})|#([0-9a-f]{6}))\s*=\s*(.+)", re.IGNORECASE)


def read_case_table(
    path: str | Path,
    names: Names | str | None = None,
    *,
    channel: str | int | None = None,
    use_image_geometry: bool = False,
) -> list[CaseFiles]:
    """List the cases of a table, or of an nnU-Net or Decathlon folder. No image is opened.

    Parameters
    ----------
    path : str or Path
        The table or folder.
    names : mapping or str, optional
        Names for the label maps' values, as a mapping or as in `1=rv,2=myo`. A colour is (red, green, blue),
        or as in `#ff0000=rv`.
    channel : str or int, optional
        The one channel to use, by name or by its number from 0. By default all are used. A list such as
        `T1,T2` names the volumes of 4D files.
    use_image_geometry : bool
        Lay truth whose header disagrees with its image on that image all the same, voxel for voxel.

    Returns
    -------
    list of CaseFiles
        Each has `id`, `image`, `patient`, `columns`, `has_truth`, `read_image()` and `load()`, which returns
        a `Case`.

    Examples
    --------
    >>> medmrf.write_image("a.png", medmrf.Image.from_array(np.eye(3, dtype=np.uint8)))
    >>> _ = open("cases.csv", "w").write("image,mask:line\\na.png,a.png\\n")
    >>> [(row.id, list(row.load().masks)) for row in medmrf.read_case_table("cases.csv")]
    [('a', ['line'])]
    """
    path = Path(path)
    names = parse_names(names) if isinstance(names, str) else dict(names or {})
    if is_dataset(path):
        cases = read_dataset_folder(path)
        check_ids((case.id, str(case.labels)) for case in cases)
    elif path.is_dir():
        raise InputError(f"{path}: it is a folder without a dataset.json; give a table of cases")
    elif rows := read_table(path, required=("image",), optional=COLUMNS + PREFIXES):
        cases = [_case(row, path.parent) for row in rows]
        check_ids((case.id, row.where) for case, row in zip(cases, rows, strict=True))
    else:
        raise InputError(f"{path}: the table lists no cases")
    names = {code: name for code, name in {**cases[0].names, **names}.items() if folded(name) != "background"}
    # One patient typed in two ways must still stay within one fold.
    spellings: dict[str, str] = {}
    return [
        replace(
            case if channel is None else with_chosen_channel(case, str(channel), path),
            patient=spellings.setdefault(folded(case.patient), case.patient),
            names=names,
            use_image_geometry=use_image_geometry,
        )
        for case in cases
    ]


def parse_names(text: str) -> dict[Code, str]:
    """Read `1=rv,2=myo`, or `#ff0000=rv`."""
    names: dict[Code, str] = {}
    for entry in filter(None, map(str.strip, text.replace(";", ",").split(","))):
        if not (found := NAMED_CODE.fullmatch(entry)):
            raise InputError(f"names: {entry!r} is not of the form VALUE=NAME, as in 1=rv,2=myo")
        value, colour, name = found.groups()
        code = int(value) if value else code_of(list(bytes.fromhex(colour)))
        if code in names or folded(name) in map(folded, names.values()):
            raise InputError(f"names: {entry!r} repeats a value or a name")
        names[code] = name
    return names


def with_chosen_channel(case: CaseFiles, wanted: str, table: Path) -> CaseFiles:
    """Keep one channel. Several names, as in `T1,T2`, are those of a 4D file's volumes."""
    listed = list(case.channels or case.channel_names)
    if not listed:
        return (
            replace(case, channel_names=tuple(map(str.strip, wanted.split(",")))) if "," in wanted else case
        )
    number = chosen_channel(listed, wanted, table)
    name = listed[number]
    if case.channels:
        return replace(case, image=case.channels[name], channels={name: case.channels[name]})
    return replace(case, series=str(number + 1) if listed[1:] else case.series, channel_names=(name,))


def _spacing(row: Row) -> tuple[float, ...] | None:
    """Read `0.7` or `0.7 x 0.7 x 2`. No spacing has thousands, so a comma is a decimal mark."""
    cell = row.get("spacing_mm", "")
    try:
        return (
            tuple(
                float(part)
                for part in re.split(r"[x×\s]+", cell.lower().translate(TYPED_WIDE).replace(",", "."))
                if part
            )
            or None
        )
    except ValueError as error:
        raise InputError(
            f"{row.where}: spacing_mm is {cell!r}, but must be like 0.7 or 0.7 x 0.7 x 2"
        ) from error


def _case(row: Row, folder: Path) -> CaseFiles:
    image, channels = image_cells(row, "image", folder)
    return CaseFiles(
        id=row.get("id") or stem_of(image),
        image=image,
        channels=channels,
        patient=row.get("patient") or row.get("patient_id", ""),
        series=row.get("series") or None,
        landmarks=path_in(row, "landmarks", folder),
        labels=path_in(row, "labels", folder),
        probabilities=path_in(row, "probabilities", folder),
        masks=_by_structure(row, "mask:", folder),
        contours=_by_structure(row, "landmarks:", folder),
        spacing_mm=_spacing(row),
        columns={name: row[name] for name in row if name not in COLUMNS and not name.startswith(PREFIXES)},
    )


def _by_structure(row: Row, prefix: str, folder: Path) -> dict[str, Path]:
    return {safe_name(name): path for name, path in named_paths(row, prefix, folder).items() if path}
