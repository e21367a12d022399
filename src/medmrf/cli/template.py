"""`medmrf template`."""

from pathlib import Path
from typing import Any

import click

from medmrf.cli.conventions import working
from medmrf.cli.options import (
    command,
    geometry_option,
    names_option,
    output_option,
    overwrite_option,
    scheduler_option,
    smoothness_option,
    threads_option,
)
from medmrf.cli.outcomes import finish_batch


@command()
@click.argument("table", metavar="CASES", type=Path)
@output_option
@click.option(
    "--kind", default="deformable", metavar="deformable|affine|rigid", help="How freely the cases move."
)
@smoothness_option
@names_option
@geometry_option
@overwrite_option
@scheduler_option
@threads_option
def template(table: Path, out: Path, kind: str, smoothness: float, threads: int | None, **given: Any) -> None:
    """Build a cohort's unbiased mean image.

    CASES is a table of cases, or a dataset folder. Writes OUT/template.nii.gz (or .png), a probability map
    for each labelled structure, and OUT/ID as from `register`, with the template fixed and a log-Jacobian
    map. Run it again to resume.
    """
    with working(threads) as progress:
        from medmrf.batch.cohorts.templates import template_files
        from medmrf.registration.options import RegistrationOptions

        options = RegistrationOptions(kind, smoothness=smoothness)
        records = template_files(table, out, options, **given, progress=progress)
    finish_batch(records, out)
