"""The folder of each case of a template."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from medmrf.batch.cohorts.rounds import kept
from medmrf.batch.inputs import origin_of, source_of
from medmrf.batch.results.records import pair_values
from medmrf.batch.results.rows import described
from medmrf.batch.running.jobs import Job
from medmrf.cohort.groupwise import centred
from medmrf.cohort.template import log_jacobian
from medmrf.files.images.image_files import output_suffix, write_image
from medmrf.files.names import case_folder
from medmrf.files.stored.registrations import write_registration
from medmrf.files.tables.cases import CaseFiles
from medmrf.files.tables.pairs import PairFiles
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import RECORD_FILE, read_record
from medmrf.imaging.image import Image
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress

TEMPLATE_FILE, CENTRING_FILE = "template.npz", "centring.npz"
# Writing a case holds three fields and a few maps: this many times the template's bytes.
WRITING_OVER_TEMPLATE = 20


@dataclass(frozen=True, kw_only=True)
class CaseJob(Job):
    """Writes a case's folder from its last fit. Without one, it is up to date or the case has failed."""

    case: CaseFiles
    key: str
    options: RegistrationOptions
    fit_file: Path | None
    left_out: str | None
    error: str | None

    @classmethod
    def of(
        cls,
        case: CaseFiles,
        template: Path,
        key: str,
        options: RegistrationOptions,
        fit_file: Path | None,
        left_out: str | None,
        error: str | None,
    ) -> "CaseJob":
        pair = PairFiles(
            case.id, template, case.image, moving_series=case.series, moving_channels=case.channels
        )
        return cls(
            id=case.id,
            source=source_of(case),
            origin=origin_of(case),
            columns=case.columns,
            recipe=described({"pair": pair, "options": options, "start": None}),
            case=case,
            key=key,
            options=options,
            fit_file=fit_file,
            left_out=left_out,
            error=error,
        )

    def settings(self) -> tuple[object, ...]:
        return (self.key,)

    def memory_bytes(self) -> int:
        if self.fit_file is None:
            return 0
        template_bytes = (self.fit_file.parents[2] / TEMPLATE_FILE).stat().st_size
        return WRITING_OVER_TEMPLATE * template_bytes

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        if self.error or self.fit_file is None:
            raise InputError(self.error or "its image changed during the run")
        work = self.fit_file.parents[2]
        template, centring = kept(work / TEMPLATE_FILE, Image), kept(work / CENTRING_FILE, Transform)
        grid = field_grid(template.grid, self.options.field_spacing_mm)
        image = self.case.read_image()
        fitted = replace(kept(self.fit_file, Transform), moving_grid=image.grid)
        transform = centred(centring, fitted, self.left_out, grid)
        # The template shows its cases' burnt-in text where they do.
        suffix, sources = output_suffix(self.case.image, image.ndim), [self.case.image] * 2
        result = write_registration(folder, transform, template, image, suffix, sources)
        write_image(folder / "log_jacobian.nii.gz", log_jacobian(transform))
        return {**pair_values(result), "in_mean": self.left_out is None}


def is_whole(out: Path, ids: Sequence[str]) -> bool:
    for folder in out, *(case_folder(out, case_id) for case_id in ids):
        files = read_record(folder).get("files")
        if not files or not all((folder / name).exists() for name in files):
            return False
    return True


def clear_case(gate: Gate, folder: Path) -> None:
    """Remove a case's result, and leave any files of the user's."""
    if read_record(folder):
        with gate.folder(folder):
            pass
        (folder / RECORD_FILE).unlink()
        for emptied in *folder.glob("*/"), folder:
            with suppress(OSError):
                emptied.rmdir()
