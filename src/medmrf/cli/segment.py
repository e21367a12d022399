"""`medmrf segment`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import Channel, Overwrite, Scheduler, Threads, working
from medmrf.cli.outcomes import finish_batch
from medmrf.runtime.errors import InputError


def segment(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Images, DICOM folders, folders of images or case tables."),
    ],
    model: Annotated[Path, typer.Option("--model", "-m", help="A model from `medmrf train`.")],
    out: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    pin: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Landmarks to hold in place, as the report saves them. Repeatable."
        ),
    ] = None,
    unpin: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Redo this case without its pins. Repeatable.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="In 2D, search every position.")] = False,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Search with this solver: trws, admm or subgradient.")
    ] = None,
    series: Annotated[
        str | None, typer.Option(metavar="NAME", help="The series of a DICOM folder, or volume of a 4D file.")
    ] = None,
    channel: Channel = None,
    export: Annotated[
        list[str] | None, typer.Option(metavar="slicer|dicom-seg", help="Write this format too. Repeatable.")
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    threads: Threads = None,
) -> None:
    """Outline a model's structures in images.

    Writes OUT/ID/ for each case, and OUT/summary.csv. Run it again to resume: it redoes only the cases
    whose image, model, pins or options have changed, and never replaces a file that you have edited.
    """
    with working(threads) as progress:
        from medmrf.batch.segmenting import segment_files

        records = segment_files(
            inputs,
            model,
            out,
            pins=pin,
            unpin=unpin or (),
            exact=exact,
            method=method,
            series=series,
            channel=channel,
            exports=export or (),
            overwrite=overwrite,
            scheduler=scheduler,
            progress=progress,
        )
    if len(records) == 1 and records[0].error:
        raise InputError(records[0].error)
    finish_batch(records, out)
