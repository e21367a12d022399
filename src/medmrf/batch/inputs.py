"""From what a user typed to a list of cases, each with an ID of its own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from medmrf.batch.records import read_run
from medmrf.batch.runs import RESERVED_NAMES
from medmrf.files.images.folders import has_dicom_mark
from medmrf.files.images.image_files import format_of, stem_of
from medmrf.files.names import check_ids, folded, safe_name
from medmrf.files.tables.cases import CaseFiles, read_case_table
from medmrf.files.tables.datasets import is_dataset
from medmrf.files.tables.spreadsheets import is_table


def source_of(case: CaseFiles) -> str:
    """Say which image a case is, in a way that tells it from all others."""
    return f"{case.image} (series {case.series})" if case.series else str(case.image)


def list_cases(
    inputs: Sequence[Path], out: Path, series: str | None = None, channel: str | None = None
) -> list[CaseFiles]:
    """List the cases of tables, and name each loose image. Image paths come back absolute."""
    listed: list[tuple[CaseFiles, str]] = []
    loose: dict[str, CaseFiles] = {}
    for path in inputs:
        if is_dataset(path) if path.is_dir() else is_table(path):
            for case in read_case_table(path, channel=channel):
                located = replace(case, image=case.image.absolute(), series=case.series or series)
                listed.append((located, str(path)))
        else:
            for image in _images_in(path):
                case = CaseFiles(stem_of(image), image.parent.resolve() / image.name, series=series)
                loose[source_of(case)] = case
    check_ids((case.id, table) for case, table in listed)
    cases = [case for case, _ in listed]
    return cases + (_named(list(loose.values()), cases, out) if loose else [])


def _images_in(path: Path) -> list[Path]:
    """Return each image of a folder of images. A DICOM folder, like a file, is one image."""
    if not path.is_dir():
        return [path]
    files = sorted(entry for entry in path.glob("[!.]*") if entry.is_file())
    images = [file for file in files if format_of(file) != "DICOM"]
    return images if images and not any(map(has_dicom_mark, set(files) - set(images))) else [path.resolve()]


def _named(loose: list[CaseFiles], listed: list[CaseFiles], out: Path) -> list[CaseFiles]:
    """Give each image the ID that it had in an earlier run, or else the plainest one that is free."""
    earlier = read_run(out)[1]
    reserved = {*RESERVED_NAMES, *(folded(case.id) for case in listed)}
    former = {record.source: record.id for record in earlier if folded(record.id) not in reserved}
    taken = reserved | {folded(record.id) for record in earlier} | {folded(p.name) for p in out.glob("*")}
    # A path that was misspelt has no result to protect, and leaves its ID to the right one.
    spare = {folded(record.id) for record in earlier if not (out / record.id).exists()}
    taken -= spare - reserved - {folded(former.get(source_of(case), "")) for case in loose}
    wanted = Counter(folded(name) for case in loose for name in dict.fromkeys(_plain_names(case)))

    def free_names(case: CaseFiles) -> Iterator[str]:
        plain = _plain_names(case)
        yield from (name for name in plain if wanted[folded(name)] == 1)
        yield from (f"{plain[0]}_{number}" for number in count(2))

    named = []
    for case in loose:
        name = former.get(source_of(case)) or next(n for n in free_names(case) if folded(n) not in taken)
        taken.add(folded(name))
        named.append(replace(case, id=name))
    return named


def _plain_names(case: CaseFiles) -> list[str]:
    above, parent = case.image.parent.parent.name, case.image.parent.name
    names = [case.id, *([f"{case.id}_{case.series}"] if case.series else [])]
    names += [f"{parent}_{case.id}", case.image.name.replace(".", "_"), f"{above}_{parent}_{case.id}"]
    return [safe_name(name) for name in names]
