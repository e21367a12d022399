"""Opening a table's cases for training: judged together, checked, and kept in memory only where they fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from medmrf.files.names import name_key
from medmrf.files.stored.outlines import structure_sizes
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.tables.judging import judged
from medmrf.imaging.case import Case, LabelMasks, LazyCase, LazyCases
from medmrf.imaging.image import COLOURS, Image
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads
from medmrf.shapes.mesh import Mesh

# A value without a name that never has more voxels than this, and is in few cases, is a slip of the brush.
STRAY_VOXELS = 8


class Occurrence(NamedTuple):
    """A structure in one case that is labelled for it. Without a mask, its size is that of its contour."""

    case: str
    voxels: int | None
    size: float
    landmarks: int


@dataclass
class Findings:
    """What a training set holds. `notes` say where its files were not taken as they stand."""

    cases: int = 0
    unlabelled: int = 0
    ndim: int = 0
    unit: str = ""
    channels: tuple[str, ...] = ()
    structures: dict[str, list[Occurrence]] = field(default_factory=dict)
    label_values: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    memory_bytes: int = 0

    def as_dict(self) -> dict[str, Any]:
        structures = {
            name: {
                "cases": len(_present(found)),
                "labelled": len(found),
                "median_size": median([each.size for each in found if each.size] or [0]),
                "landmarks": max(each.landmarks for each in found),
            }
            for name, found in self.structures.items()
        }
        return vars(self) | {"structures": structures}


def load_for_training(files: Iterable[CaseFiles]) -> list[Case]:
    """Load the rows of a case table, and refuse what cannot be learnt from.

    What the masks' and label maps' values mean is judged across all of the rows. A value that one label map
    lacks becomes a structure that is absent there.

    Parameters
    ----------
    files : iterable of CaseFiles
        Rows from `read_case_table`.

    Returns
    -------
    list of Case
    """
    return list(open_for_training(list(files), is_kept=True)[0])


def open_for_training(
    files: Sequence[CaseFiles],
    is_kept: bool,
    unlabelled: Sequence[CaseFiles] = (),
    progress: Progress = unwatched,
) -> tuple[LazyCases, Findings]:
    """Read each case once, so that any error comes before the work. Unless kept, it is read again later."""
    files, notes = judged(files, progress)
    findings = Findings(len(files), len(unlabelled), notes=notes)
    kept: dict[int, Case] = {}
    # Threads would read ahead without a bound.
    for number, case in enumerate((map_in_threads if is_kept else map)(CaseFiles.load, files)):
        with files[number].named_in_errors():
            _check_image(files[number], case.image, files[0].id, findings)
        _count_structures(case, findings)
        kept |= {number: case} if is_kept else {}
        progress("Reading the cases", number + 1, len(files))
    _drop_or_refuse_rare(files, findings)
    masked = [name for name, found in findings.structures.items() if any(o.voxels is not None for o in found)]

    def load(listed: CaseFiles, case: Case | None = None) -> Case:
        case = case or listed.load()
        with listed.named_in_errors():
            probabilities = listed.read_probabilities(case.image.grid, masked, findings.label_values)
        masks = case.masks if isinstance(case.masks, LabelMasks) else _respelt(case.masks, findings)
        landmarks = _respelt(case.landmarks, findings)
        return replace(case, masks=masks, landmarks=landmarks, probabilities=probabilities)

    entries = [
        LazyCase(listed.id, listed.patient, partial(load, listed, kept.get(number)))
        for number, listed in enumerate([*files, *unlabelled])
    ]
    # Probabilities are matched to the whole set's structures, which were not known the first time.
    for entry in compress(entries, (listed.probabilities for listed in files)):
        entry.load()
    return LazyCases(entries[: len(files)], LazyCases(entries[len(files) :])), findings


def _check_image(listed: CaseFiles, image: Image, first: str, findings: Findings) -> None:
    """Pictures in colour and in grey may be mixed; training then sees them all in grey."""
    if image.voxels.dtype.kind == "f" and not np.isfinite(image.voxels).all():
        raise InputError(f"{listed.image}: some voxels are NaN or infinite")
    if not findings.ndim or {image.channels, findings.channels} == {(), COLOURS}:
        findings.channels = () if findings.ndim else image.channels
    elif odd := sorted({*image.channels} ^ {*findings.channels}):
        verb = "has" if odd[0] in image.channels else "lacks"
        raise InputError(f"it {verb} the channel {odd[0]}, unlike case {first}")
    findings.ndim = findings.ndim or image.ndim
    if image.ndim != findings.ndim:
        raise InputError(f"{listed.image} is {image.ndim}D, but case {first} is {findings.ndim}D")
    given, note = (
        listed.spacing_mm or (),
        "some images state another spacing than spacing_mm, and keep their own",
    )
    if (
        not np.allclose(given, image.grid.spacing[::-1][: len(given)], rtol=0.01)
        and note not in findings.notes
    ):
        findings.notes.append(note)


def _count_structures(case: Case, findings: Findings) -> None:
    findings.unit, sizes = structure_sizes({"voxel": np.ones(1, bool)}, case.image.grid)
    findings.label_values |= case.label_values
    spellings = {name_key(name): name for name in findings.structures.keys() - findings.label_values.keys()}
    for name in dict.fromkeys([*case.masks, *case.landmarks]):
        points = case.landmarks.get(name, np.empty((0, 0)))
        voxels = int(np.count_nonzero(case.masks[name])) if name in case.masks else None
        found = Occurrence(case.id, voxels, sizes["voxel"] * (voxels or _enclosed(points)), len(points))
        findings.structures.setdefault(spellings.get(name_key(name), name), []).append(found)


def _drop_or_refuse_rare(files: Sequence[CaseFiles], findings: Findings) -> None:
    if any(row.has_truth for row in files) and not any(map(_present, findings.structures.values())):
        raise InputError(f"case {files[0].id}: its mask or label map is empty, and so are all the others")
    asked = {name_key(name) for row in files for name in (*row.masks, *row.regions, *row.names.values())}
    for name, found in list(findings.structures.items()):
        present = _present(found)
        if name_key(name) in asked or 2 * len(present) >= len(found):
            continue
        if not present:
            # A structure set made from a template lists organs that nobody drew.
            del findings.structures[name]
            findings.notes.append(f"{name} is empty in every case, and is left out")
        elif name in findings.label_values and max(each.voxels or 0 for each in present) <= STRAY_VOXELS:
            raise InputError(
                f"case {present[0].case}: {present[0].voxels} of its voxels hold "
                f"{name.replace('label_', 'the value ')}, which few other cases have; "
                "erase them or, if they are a structure, name it with --names"
            )


def _present(found: Sequence[Occurrence]) -> list[Occurrence]:
    return [each for each in found if each.voxels or each.landmarks]


def _respelt(truth: Mapping[str, Any], findings: Findings) -> dict[str, Any]:
    """Keep the set's structures, each under its first spelling."""
    spellings = {name_key(name): name for name in findings.structures}
    spelt = {name: name if name in findings.structures else spellings.get(name_key(name)) for name in truth}
    return {own: truth[name] for name, own in spelt.items() if own}


def _enclosed(points: Floats) -> float:
    """Return the pixels within a contour. Points in a volume enclose nothing."""
    from medmrf.shapes.geometry import signed_volume

    return abs(signed_volume(Mesh.polygon(points))) if points.shape[1] == 2 and len(points) > 2 else 0.0
