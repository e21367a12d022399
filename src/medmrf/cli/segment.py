"""`medmrf segment`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import (
    Channel,
    Names,
    Overwrite,
    Scheduler,
    Series,
    Threads,
    UseImageGeometry,
    call_twin,
)
from medmrf.cli.outcomes import finish_batch
from medmrf.runtime.errors import InputError


def segment(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Images, DICOM folders, folders of images or case tables."),
    ],
    out: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    model: Annotated[Path | None, typer.Option("--model", "-m", help="A model from `medmrf train`.")] = None,
    atlases: Annotated[
        Path | None,
        typer.Option(metavar="CASES", help="Instead of a model: a table of labelled cases to fuse."),
    ] = None,
    names: Names = None,
    use_image_geometry: UseImageGeometry = False,
    pins: Annotated[
        list[Path] | None,
        typer.Option(
            "--pin", metavar="FILE", help="Landmarks to hold in place, as the report saves them. Repeatable."
        ),
    ] = None,
    unpin: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Redo this case without its pins. Repeatable.")
    ] = None,
    no_prior: Annotated[
        bool, typer.Option("--no-prior", help="Give what the appearance says alone, with no prior.")
    ] = False,
    exact: Annotated[bool, typer.Option("--exact", help="In 2D, search every position.")] = False,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Search with this solver: trws, admm or subgradient.")
    ] = None,
    series: Series = None,
    channel: Channel = None,
    exports: Annotated[
        list[str] | None,
        typer.Option("--export", metavar="slicer|dicom-seg", help="Write this format too. Repeatable."),
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    threads: Threads = None,
) -> None:
    """Outline structures in images, by a model or by atlases.

    Writes OUT/ID/ for each case, and OUT/summary.csv. Run it again to resume: it redoes only the cases
    whose image, model, pins or options have changed, and never replaces a file that you have edited.
    """
    given = dict(locals())
    misplaced = names or use_image_geometry if model else pins or unpin or exact or no_prior
    if bool(model) == bool(atlases) or misplaced:
        raise InputError(
            "give --model or --atlases; --names and --use-image-geometry are for atlases, "
            "and the options of the search for a model"
        )
    options = {name: value for name, value in given.items() if value or name == "threads"}
    records = call_twin("segment_files" if model else "segment_by_atlases", **options)
    if len(records) == 1 and records[0].error:
        raise InputError(records[0].error)
    finish_batch(records, out)
