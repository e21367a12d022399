"""`medmrf segment`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from medmrf.cli.conventions import Channel, Names, Overwrite, Scheduler, Threads, working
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
    """Outline structures in images, by a model or by atlases.

    Writes OUT/ID/ for each case, and OUT/summary.csv. Run it again to resume: it redoes only the cases
    whose image, model, pins or options have changed, and never replaces a file that you have edited.
    """
    with working(threads) as progress:
        shared: dict[str, Any] = {
            "method": method,
            "series": series,
            "channel": channel,
            "exports": export or (),
            "overwrite": overwrite,
            "scheduler": scheduler,
            "progress": progress,
        }
        for_model: dict[str, Any] = {"pins": pin, "unpin": unpin or (), "exact": exact}
        if model and not (atlases or names):
            from medmrf.batch.segmenting import segment_files

            records = segment_files(inputs, model, out, **for_model, **shared)
        elif atlases and not (model or any(for_model.values())):
            from medmrf.batch.cohorts.atlases import segment_by_atlases

            records = segment_by_atlases(inputs, atlases, out, names=names, **shared)
        else:
            raise InputError(
                "give --model or --atlases; --names is for atlases, and the options of the search for a model"
            )
    if len(records) == 1 and records[0].error:
        raise InputError(records[0].error)
    finish_batch(records, out)
