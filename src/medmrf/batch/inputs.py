"""From what a user typed to a list of cases, each with an ID of its own."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from medmrf.batch.results.origins import Origin, stored_places
from medmrf.batch.results.records import read_run
from medmrf.batch.results.rows import files_named
from medmrf.batch.running.runs import RESERVED_NAMES
from medmrf.files.images.folders import images_in
from medmrf.files.images.image_files import stem_of
from medmrf.files.names import case_folder, check_ids, folded, safe_name
from medmrf.files.spreadsheets import is_table
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.tables.cases import read_case_table, with_chosen_channel
from medmrf.files.tables.datasets import is_dataset
from medmrf.files.tables.model_inputs import cases_of_files
from medmrf.files.writing.provenance import read_record
from medmrf.imaging.image import COLOURS


def source_of(case: CaseFiles) -> str:
    """Say which image a case is, in the user's own words."""
    return f"{case.image} (series {case.series})" if case.series else str(case.image)


def origin_of(case: CaseFiles) -> Origin:
    return Origin(tuple(case.channels.values()) or (case.image,), (case.series,), folded(case.patient))


def list_cases(
    inputs: Sequence[Path],
    out: Path,
    series: str | None = None,
    channel: str | None = None,
    wanted: Sequence[str] = (),
) -> tuple[list[CaseFiles], list[Path]]:
    """List the cases of tables, and name each loose image. Also returns all the files that they name.

    `wanted` are the channels of a model that takes several.
    """
    listed: list[tuple[CaseFiles, str]] = []
    loose: dict[str, CaseFiles] = {}
    files: list[Path] = []
    images: list[Path] = []
    for path in inputs:
        if is_dataset(path) if path.is_dir() else is_table(path):
            rows = read_case_table(path, channel=channel)
            listed += [(replace(case, series=case.series or series), str(path)) for case in rows]
            files += files_named(path, rows)
        else:
            images += _images_in(path)
    for case in _loose_cases(images, wanted, channel):
        case = replace(case, series=case.series or series)
        loose.setdefault(origin_of(case).places(out)[0], case)
    check_ids((case.id, table) for case, table in listed)
    cases = [case for case, _ in listed]
    return cases + (_named(list(loose.values()), cases, out) if loose else []), files + images


def _loose_cases(images: Sequence[Path], wanted: Sequence[str], channel: str | None) -> list[CaseFiles]:
    """Files that end in _0000 are cases of their own, unless the model or the user speaks of channels."""
    if not channel and tuple(wanted) in ((), COLOURS):
        return [CaseFiles(_stem(image), image) for image in images]
    cases = cases_of_files(images, wanted)
    return [with_chosen_channel(case, channel, case.image) if channel else case for case in cases]


def _images_in(path: Path) -> list[Path]:
    """Return each image of a folder of images. A DICOM folder, like a file, is one image."""
    return images_in(path) or [path]


def _stem(image: Path) -> str:
    """Name `.` as the shell does. The system's own name for it could be a link's target."""
    if image.name not in ("", ".."):
        return stem_of(image)
    shown = Path(os.path.normpath(os.environ.get("PWD", "") / image))
    return shown.name if shown.name.strip(".") and shown.exists() and shown.samefile(image) else "image"


def _named(loose: list[CaseFiles], listed: list[CaseFiles], out: Path) -> list[CaseFiles]:
    """Give each image the ID that it had in an earlier run, or else the plainest one that is free."""
    reserved = {*RESERVED_NAMES, *(folded(safe_name(case.id)) for case in listed)}
    former: dict[str, str] = {}
    for record in read_run(out)[1]:
        if folded(safe_name(record.id)) not in reserved:
            stored = read_record(case_folder(out, record.id))
            former |= dict.fromkeys(stored_places(stored, out) or [record.source], record.id)

    def former_name(case: CaseFiles) -> str:
        return next(filter(None, map(former.get, [*origin_of(case).places(out), source_of(case)])), "")

    kept = list(map(former_name, loose))
    # A path that was misspelt has no folder to protect, and leaves its ID to the right one.
    taken = reserved | set(map(folded, kept)) | {folded(path.name) for path in out.glob("*")}
    wanted = Counter(folded(name) for case in loose for name in dict.fromkeys(_plain_names(case)))

    def free_names(case: CaseFiles) -> Iterator[str]:
        plain = _plain_names(case)
        yield from (name for name in plain if wanted[folded(name)] == 1)
        yield from (f"{plain[0]}_{number}" for number in count(2))

    named: dict[str, CaseFiles] = {}
    for case, name in zip(loose, kept, strict=True):
        if not name or name in named:
            name = next(name for name in free_names(case) if folded(name) not in taken)
        taken.add(folded(name))
        named[name] = replace(case, id=name)
    return list(named.values())


def _plain_names(case: CaseFiles) -> list[str]:
    """Only the folders that the user typed may lend their names."""
    above = [folder.name for folder in case.image.parents if folder.name.strip(".")][:2]
    names = [case.id, *([f"{case.id}_{case.series}"] if case.series else [])]
    names += [f"{name}_{case.id}" for name in above[:1]]
    names += [case.image.name.strip(".").replace(".", "_") or case.id, "_".join([*above[::-1], case.id])]
    return [safe_name(name) for name in names]
