"""Registering the pairs of a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.batch.one_pair import pair_memory_bytes, register_pair
from medmrf.batch.records import Record, key_of, pair_values
from medmrf.batch.runs import claimed, run_jobs
from medmrf.files.tables.pairs import PairFiles, read_pair_table
from medmrf.registration.options import RegistrationOptions
from medmrf.runtime.arrays import Floats
from medmrf.runtime.progress import Progress, unwatched


@dataclass(frozen=True)
class PairJob:
    pair: PairFiles
    options: RegistrationOptions
    start: Floats | None

    @property
    def id(self) -> str:
        return self.pair.id

    @property
    def source(self) -> str:
        return f"{self.pair.moving} to {self.pair.fixed}"

    @property
    def columns(self) -> Mapping[str, str]:
        return self.pair.columns

    def key(self) -> str:
        pair = self.pair
        paths = [pair.fixed, pair.moving, pair.fixed_mask, pair.moving_mask]
        start = None if self.start is None else np.asarray(self.start).tolist()
        given = [path is not None for path in paths]
        return key_of(filter(None, paths), given, pair.fixed_series, pair.moving_series, self.options, start)

    def would_undo(self, folder: Path) -> tuple[str, ...]:
        return ()

    def memory_bytes(self) -> int:
        return pair_memory_bytes(self.pair, self.options)

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        return pair_values(
            register_pair(self.pair, folder, self.options, start=self.start, progress=progress)
        )


def register_table(
    table: str | Path,
    out: str | Path,
    options: RegistrationOptions | None = None,
    *,
    start: Floats | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> list[Record]:
    """Register each pair into `out/ID`, and resume where that has begun. A pair that fails is recorded."""
    pairs = read_pair_table(Path(table).absolute())
    jobs = [PairJob(pair, options or RegistrationOptions(), start) for pair in pairs]
    with claimed(Path(out)):
        return run_jobs(
            jobs, Path(out), "register", overwrite=overwrite, scheduler=scheduler, progress=progress
        )
