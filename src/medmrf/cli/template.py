"""`medmrf template`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import Names, Overwrite, Scheduler, Threads, UseImageGeometry, working
from medmrf.cli.outcomes import finish_batch


def template(
    table: Annotated[Path, typer.Argument(metavar="CASES", help="A table of cases, or a dataset folder.")],
    out: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    kind: Annotated[
        str, typer.Option(metavar="deformable|affine|rigid", help="How freely the cases move.")
    ] = "deformable",
    smoothness: Annotated[float, typer.Option(help="Multiplies the cost of deforming.")] = 1.0,
    names: Names = None,
    use_image_geometry: UseImageGeometry = False,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    threads: Threads = None,
) -> None:
    """Build a cohort's unbiased mean image.

    Writes OUT/template.nii.gz (or .png), a probability map for each labelled structure, and OUT/ID as from
    `register`, with the template fixed and a log-Jacobian map. Run it again to resume.
    """
    with working(threads) as progress:
        from medmrf.batch.cohorts.templates import template_files
        from medmrf.registration.options import RegistrationOptions

        options = RegistrationOptions(kind, smoothness=smoothness)
        records = template_files(
            table,
            out,
            options,
            names=names,
            use_image_geometry=use_image_geometry,
            overwrite=overwrite,
            scheduler=scheduler,
            progress=progress,
        )
    finish_batch(records, out)
