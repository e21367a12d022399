"""`medmrf warp`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import Replace, Threads, working

TRANSFORM_HELP = (
    "A folder from `medmrf register`, or a transform of ITK, ANTs or elastix; inverse:PATH turns it round. "
    "Repeat it in the order that the input passes through them."
)


def warp(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="An image, a label map, a time series, points or a mesh.")
    ],
    transform: Annotated[list[str], typer.Option(metavar="PATH", help=TRANSFORM_HELP)],
    to: Annotated[str, typer.Option(metavar="fixed|moving", help="The image to carry the input to.")],
    out: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")],
    reference: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="Take this grid. [default: the last transform's]")
    ] = None,
    drawn_on: Annotated[
        Path | None,
        typer.Option(
            metavar="IMAGE", help="The image whose voxels the points count. [default: the one registered]"
        ),
    ] = None,
    interpolation: Annotated[
        str | None,
        typer.Option(metavar="nearest|linear|cubic|label", help="[default: nearest for labels, else linear]"),
    ] = None,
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
    """Carry an image, labels, points or a mesh through registrations.

    It goes in either direction, and resamples once however many transforms there are.
    """
    with working(threads) as progress:
        from medmrf.batch.warping.warp import warp_file

        warp_file(
            source,
            transform,
            to,
            out,
            reference=reference,
            drawn_on=drawn_on,
            interpolation=interpolation,
            labels=labels,
            fill=fill,
            series=series,
            overwrite=overwrite,
            progress=progress,
        )
    print(out)
