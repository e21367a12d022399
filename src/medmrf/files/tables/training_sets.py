"""Opening a table's cases for training: judged together, checked, and kept in memory only where they fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from medmrf.files.names import folded, name_key
from medmrf.files.stored.outlines import structure_sizes
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.tables.judging import judged
from medmrf.imaging.case import Case, LabelMasks, LazyCase, LazyCases
from medmrf.imaging.image import COLOURS
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads
from medmrf.shapes.mesh import Mesh

# A value without a name that never has more voxels than this, and is in few cases, is a slip of the brush.
STRAY_VOXELS = 8


@dataclass
class Occurrences:
    """One structure's size in each case that has it, its voxels there, and its number of landmarks."""

    labelled: int = 0
    sizes: dict[str, float] = field(default_factory=dict)
    voxels: dict[str, int] = field(default_factory=dict)
    landmarks: int = 0


@dataclass
class Findings:
    """What a training set holds. `notes` say where its files were not taken as they stand."""

    cases: int = 0
    unlabelled: int = 0
    ndim: int = 0
    unit: str = ""
    channels: tuple[str, ...] = ()
    structures: dict[str, Occurrences] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    memory_bytes: int = 0

    def as_dict(self) -> dict[str, Any]:
        structures = {
            name: {
                "cases": len(found.sizes),
                "labelled": found.labelled,
                "median_size": median(sizes) if (sizes := list(filter(None, found.sizes.values()))) else None,
                "landmarks": found.landmarks,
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
    findings, habits = Findings(len(files), len(unlabelled), notes=notes), _Habits()
    kept: list[Case] = []
    # Threads would read ahead without a bound.
    loaded = map_in_threads(CaseFiles.load, files) if is_kept else map(CaseFiles.load, files)
    for done, (listed, case) in enumerate(zip(files, loaded, strict=True), 1):
        with listed.named_in_errors():
            habits.meet(listed, case, findings)
        kept += [case] if is_kept else []
        progress("Reading the cases", done, len(files))
    habits.conclude(files, findings)

    def entry(listed: CaseFiles, load: Callable[[], Case]) -> LazyCase:
        return LazyCase(listed.id, listed.patient, lambda: habits.applied(listed, load()))

    loaders = [partial(kept.__getitem__, n) if is_kept else listed.load for n, listed in enumerate(files)]
    others = LazyCases([entry(listed, listed.load) for listed in unlabelled])
    cases = LazyCases(list(map(entry, files, loaders)), others)
    # Probabilities are matched to the whole set's structures, which were not known the first time.
    for number in (number for number, listed in enumerate(files) if listed.probabilities):
        cases.entries[number].load()
    return cases, findings


@dataclass
class _Habits:
    """What the cases must share: their dimension, their channels and each structure's spelling."""

    first: str = ""
    is_grey: bool = False
    spellings: dict[str, str] = field(default_factory=dict)
    dropped: set[str] = field(default_factory=set)
    valued: dict[str, int] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)
    own_spacings: list[str] = field(default_factory=list)

    def meet(self, listed: CaseFiles, case: Case, findings: Findings) -> None:
        image, grid = case.image, case.image.grid
        if image.voxels.dtype.kind == "f" and not np.isfinite(image.voxels).all():
            raise InputError(f"{listed.image}: some voxels are NaN or infinite")
        channels = () if image.is_colour else image.channels
        unit, sizes = structure_sizes({"voxel": np.ones(1, bool)}, grid)
        if not self.first:
            self.first, findings.ndim, findings.channels, findings.unit = case.id, grid.ndim, channels, unit
        if grid.ndim != findings.ndim:
            raise InputError(f"{listed.image} is {grid.ndim}D, but case {self.first} is {findings.ndim}D")
        if odd := sorted({*map(folded, channels)} ^ {*map(folded, findings.channels)}):
            name = next(name for name in (*findings.channels, *channels) if folded(name) in odd)
            raise InputError(
                f"it {'has' if name in channels else 'lacks'} the channel {name}, unlike case {self.first}"
            )
        self.is_grey |= not image.is_colour
        if listed.spacing_mm and not np.allclose(
            listed.spacing_mm, grid.spacing[::-1][: len(listed.spacing_mm)], rtol=0.01
        ):
            self.own_spacings.append(case.id)
        self.valued |= case.label_values
        for name in dict.fromkeys([*case.masks, *case.landmarks]):
            spelt = name if name in case.label_values else self.spellings.setdefault(name_key(name), name)
            found = findings.structures.setdefault(spelt, Occurrences())
            found.labelled += 1
            found.landmarks = len(case.landmarks.get(name, ())) or found.landmarks
            if name in case.masks and (voxels := int(np.count_nonzero(case.masks[name]))):
                found.voxels[case.id], found.sizes[case.id] = voxels, voxels * sizes["voxel"]
            elif name in case.landmarks:
                found.sizes[case.id] = sizes["voxel"] * _enclosed(case.landmarks[name])

    def conclude(self, files: Sequence[CaseFiles], findings: Findings) -> None:
        given = {name for listed in files[:1] for name in listed.names.values()}
        empty = [
            name for name, found in findings.structures.items() if not found.voxels and not found.landmarks
        ]
        if any(listed.has_truth for listed in files) and len(empty) == len(findings.structures):
            raise InputError(f"case {files[0].id}: its mask or label map is empty, and so are all the others")
        for name, found in findings.structures.items():
            is_speck = found.voxels and max(found.voxels.values()) <= STRAY_VOXELS
            if (
                name in self.valued
                and name not in given
                and is_speck
                and 2 * len(found.voxels) < found.labelled
            ):
                case, voxels = next(iter(found.voxels.items()))
                raise InputError(
                    f"case {case}: {voxels} of its voxels hold {name.replace('label_', 'the value ')}, "
                    "which few other cases have; erase them or, if they are a structure, name it with --names"
                )
        # A structure set made from a template lists organs that nobody drew.
        asked = {name_key(name) for listed in files for name in (*listed.masks, *listed.regions)}
        self.dropped = {name for name in empty if name not in self.valued and name_key(name) not in asked}
        if self.dropped:
            findings.notes.append(f"left out, because empty in every case: {', '.join(sorted(self.dropped))}")
        findings.structures = {n: found for n, found in findings.structures.items() if n not in self.dropped}
        self.masked = [
            name for name, found in findings.structures.items() if found.voxels or name in self.valued
        ]
        if self.own_spacings:
            findings.notes.append(
                f"{len(self.own_spacings)} images, such as that of case {self.own_spacings[0]}, "
                "state another spacing than spacing_mm, and keep their own"
            )
        if not self.is_grey and files:
            findings.channels = COLOURS

    def applied(self, listed: CaseFiles, case: Case) -> Case:
        masks = case.masks if isinstance(case.masks, LabelMasks) else self._respelt(case.masks)
        image = case.image.grey() if self.is_grey else case.image
        with listed.named_in_errors():
            probabilities = listed.read_probabilities(image.grid, self.masked, self.valued)
        return replace(
            case,
            image=image,
            masks=masks,
            landmarks=self._respelt(case.landmarks),
            probabilities=probabilities,
        )

    def _respelt(self, truth: Mapping[str, Any]) -> dict[str, Any]:
        spelt = {self.spellings.get(name_key(name), name): each for name, each in truth.items()}
        return {name: each for name, each in spelt.items() if name not in self.dropped}


def _enclosed(points: Floats) -> float:
    """Return the pixels within a contour. Points in a volume enclose nothing."""
    from medmrf.shapes.geometry import signed_volume

    return abs(signed_volume(Mesh.polygon(points))) if points.shape[1] == 2 and len(points) > 2 else 0.0
