"""`medmrf warp`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import Replace, Threads, working


def warp(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, a label map or a points file.")],
    transform: Annotated[Path, typer.Option(metavar="OUT", help="A folder from `medmrf register`.")],
    to: Annotated[str, typer.Option(metavar="fixed|moving", help="The image to carry the input to.")],
    out: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")],
    labels: Annotated[
        bool | None,
        typer.Option("--labels/--no-labels", help="Never blend values. [default: for label maps]"),
    ] = None,
    fill: Annotated[
        float | None, typer.Option(help="The value where the input does not reach. [default: its background]")
    ] = None,
    series: Annotated[
        str | None, typer.Option(metavar="NAME", help="The series of a DICOM folder, or volume of a 4D file.")
    ] = None,
    overwrite: Replace = False,
    threads: Threads = None,
) -> None:
    """Carry an image, a label map or points through a registration, in either direction."""
    with working(threads):
        from medmrf.batch.warping import warp_file

        warp_file(source, transform, to, out, labels=labels, fill=fill, series=series, overwrite=overwrite)
    print(out)
