"""Registering a pair that is in no table, into a folder that may hold other files."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from medmrf.batch.one_pair import register_pair
from medmrf.files.atomic import check_writable, replacing_folder
from medmrf.files.stored.outlines import read_result
from medmrf.files.stored.transforms import AFFINE_FILE, FIELD_FILE, FORMAT, RESULT_FILE
from medmrf.files.tables.pairs import PairFiles
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

MAPS = ("warped.nii.gz", "warped.png", "jacobian.nii.gz", "uncertainty.nii.gz", "before_after.png")
FILES = (RESULT_FILE, FIELD_FILE, AFFINE_FILE, *MAPS)
# The description is written last. Some file systems keep times only to this many seconds.
EDITED_AFTER_SECONDS = 2


def register_files(
    pair: PairFiles,
    out: Path,
    options: RegistrationOptions,
    *,
    start: Transform | Floats | None = None,
    overwrite: bool = False,
    progress: Progress = unwatched,
) -> dict[str, Any]:
    """Write a pair's results into `out`. An earlier registration's are replaced; other files stay."""
    check_writable(out, "folder")
    if not out.exists():
        with replacing_folder(out) as folder:
            return register_pair(pair, folder, options, start=start, progress=progress)
    _check_replaceable(pair, out, overwrite)
    with TemporaryDirectory(prefix=".partial-", dir=out) as staging:
        result = register_pair(pair, Path(staging), options, start=start, progress=progress)
        # Without its description a half-replaced result does not load, so that goes first and comes last.
        for name in FILES:
            (out / name).unlink(missing_ok=True)
        for path in sorted(Path(staging).rglob("*.*"), key=lambda path: path.name == RESULT_FILE):
            target = out / path.relative_to(staging)
            target.parent.mkdir(exist_ok=True)
            shutil.move(path, target)
    return result


def _check_replaceable(pair: PairFiles, out: Path, overwrite: bool) -> None:
    present = [out / name for name in FILES if (out / name).exists()]
    for path in filter(None, (pair.fixed, pair.moving, pair.fixed_mask, pair.moving_mask)):
        if path.exists() and any(path.samefile(result) for result in present):
            raise InputError(f"{path}: the results would replace this input; choose another output folder")
    if overwrite or not present:
        return
    if present[0].name != RESULT_FILE or read_result(out).get("format") != FORMAT:
        raise InputError(f"{present[0]}: it is not from an earlier registration; --overwrite replaces it")
    for path in present:
        if path.stat().st_mtime > present[0].stat().st_mtime + EDITED_AFTER_SECONDS:
            raise InputError(f"{path}: it was edited after the registration; --overwrite replaces it")
