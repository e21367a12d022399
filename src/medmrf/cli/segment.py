"""`medmrf segment`."""

from pathlib import Path
from typing import Any

import click

from medmrf.cli.conventions import (
    call_twin,
)
from medmrf.cli.options import (
    channel_option,
    command,
    geometry_option,
    names_option,
    output_option,
    overwrite_option,
    scheduler_option,
    series_option,
    threads_option,
)
from medmrf.cli.outcomes import finish_batch
from medmrf.runtime.errors import InputError


@command()
@click.argument("inputs", metavar="INPUT...", type=Path, nargs=-1, required=True)
@output_option
@click.option("--model", "-m", type=Path, help="A model from `medmrf train`.")
@click.option(
    "--atlases", type=Path, metavar="CASES", help="Instead of a model: a table of labelled cases to fuse."
)
@names_option
@geometry_option
@click.option(
    "--pin",
    "pins",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="Landmarks to hold in place, as the report saves them. Repeatable.",
)
@click.option("--unpin", multiple=True, metavar="ID", help="Redo this case without its pins. Repeatable.")
@click.option("--no-prior", is_flag=True, help="Give what the appearance says alone, with no prior.")
@click.option("--exact", is_flag=True, help="In 2D, search every position.")
@click.option("--method", metavar="NAME", help="Search with this solver: trws, admm or subgradient.")
@series_option("--series")
@channel_option
@click.option(
    "--export",
    "exports",
    multiple=True,
    metavar="slicer|dicom-seg",
    help="Write this format too. Repeatable.",
)
@overwrite_option
@scheduler_option
@threads_option
def segment(**given: Any) -> None:
    """Outline structures in images, by a model or by atlases.

    An INPUT is an image, a DICOM folder, a folder of images or a case table. Writes OUT/ID/ for each case,
    and OUT/summary.csv. Run it again to resume: it redoes only the cases whose image, model, pins or options
    have changed, and never replaces a file that you have edited.
    """
    options = {name: value for name, value in given.items() if value or name == "threads"}
    model = "model" in options
    misplaced = (
        {"atlases", "names", "use_image_geometry"} if model else {"pins", "unpin", "exact", "no_prior"}
    )
    if misplaced & options.keys() or not (model or "atlases" in options):
        raise InputError(
            "give --model or --atlases; --names and --use-image-geometry are for atlases, "
            "and the options of the search for a model"
        )
    records = call_twin("segment_files" if model else "segment_by_atlases", **options)
    if len(records) == 1 and records[0].error:
        raise InputError(records[0].error)
    finish_batch(records, given["out"])
