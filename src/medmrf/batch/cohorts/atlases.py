"""Segmenting many images by atlases, from files to files."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from medmrf.batch.cohorts.rounds import digest_of_rows
from medmrf.batch.inputs import list_cases
from medmrf.batch.results.records import Record
from medmrf.batch.results.rows import files_named
from medmrf.batch.running.jobs import Run
from medmrf.batch.running.runs import run_jobs
from medmrf.batch.segmenting import SegmentJob, Settings, check_options
from medmrf.cohort.atlases import Atlases
from medmrf.cohort.votes import FusionSettings
from medmrf.files.images.image_files import read_grid
from medmrf.files.tables.cases import read_case_table
from medmrf.files.tables.model_inputs import with_channels
from medmrf.files.tables.training_sets import open_for_training
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.imaging.image import Image
from medmrf.registration.memory import memory_bytes
from medmrf.registration.options import RegistrationOptions
from medmrf.runtime.arrays import Floats
from medmrf.runtime.compiling_ahead import compiling_ahead
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.outline import Outline

# For each voxel and atlas: its warped values and labels, their padded copies, and its patches' contrast.
BYTES_A_VOTE = 24


class TableOptions(NamedTuple):
    names: str | None = None
    channel: str | None = None
    use_image_geometry: bool = False


def segment_by_atlases(
    inputs: Sequence[str | Path],
    atlases: str | Path,
    out: str | Path,
    *,
    names: str | None = None,
    use_image_geometry: bool = False,
    method: str | None = None,
    series: str | None = None,
    channel: str | None = None,
    exports: Collection[str] = (),
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> list[Record]:
    """Segment with no training, as `medmrf segment --atlases` does. `Atlases` does so in memory.

    Parameters
    ----------
    inputs, out, series, channel, exports, overwrite, scheduler, progress
        As for `segment_files`.
    atlases : path
        A table of cases with masks or label maps, or a dataset folder. Rows without either are left out.
    names : str, optional
        Names for the label maps' values, as in ``1=rv,2=myo``.
    use_image_geometry : bool
        Lay truth whose header disagrees with its image on that image all the same, voxel for voxel.
    method : str, optional
        The solver of the MRF; by default TRW-S.

    Returns
    -------
    list of Record
        One a case, as from `segment_files`.
    """
    table, out, paths = Path(atlases), Path(out), [Path(path) for path in inputs]
    check_options(paths, method, exports)
    reading = TableOptions(names, channel, use_image_geometry)
    rows = read_case_table(table, **reading._asdict())
    labelled = [row for row in rows if row.labels or row.masks]
    digest = digest_of_rows(labelled)
    channels = _atlases(table, digest, reading).channels
    settings = Settings(table, digest, False, method, tuple(sorted(set(exports))))
    voters = min(len(labelled), FusionSettings().most_atlases)
    with locked(out), compiling_ahead("register"):
        cases, named = list_cases(paths, out, series, channel, channels)
        cases = [with_channels(case, channels) for case in cases]
        jobs = [replace(AtlasJob.of(case, settings), reading=reading, voters=voters) for case in cases]
        gate = Gate([*files_named(table, rows), *named], overwrite=overwrite)
        return run_jobs(Run(out, "segment", gate), jobs, scheduler=scheduler, progress=progress)


@dataclass(frozen=True, kw_only=True)
class AtlasJob(SegmentJob):
    """Its model is a table of atlases."""

    reading: TableOptions = TableOptions()
    voters: int = 0

    def memory_bytes(self) -> int:
        grid = read_grid(self.case.image, series=self.case.series)
        return memory_bytes(grid, grid, RegistrationOptions()) + BYTES_A_VOTE * self.voters * math.prod(
            grid.shape
        )

    def known(self) -> tuple[Sequence[str], Sequence[str]]:
        return self._loaded().structures, self._loaded().channels

    def outlined(self, image: Image, pins: Mapping[tuple[str, int], Floats], progress: Progress) -> Outline:
        return self._loaded().segment(image, method=self.shared.method, progress=progress)

    def _loaded(self) -> Atlases:
        return _atlases(self.shared.model, self.shared.model_digest, self.reading)


@lru_cache(maxsize=1)
def _atlases(table: Path, digest: str, reading: TableOptions) -> Atlases:
    """Check the atlases once in each process. Each is read anew when it is used."""
    rows = [row for row in read_case_table(table, **reading._asdict()) if row.labels or row.masks]
    if not rows:
        raise InputError(f"{table}: no row has masks or a label map, so there are no atlases")
    return Atlases(open_for_training(rows, is_kept=False)[0])
