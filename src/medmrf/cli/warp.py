"""`medmrf warp`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import Replace, Series, Threads, call_twin

TRANSFORM_HELP = (
    "A folder from `medmrf register`, or a transform of ITK, ANTs or elastix; inverse:PATH turns it round. "
    "Repeat it in the order that the input passes through them."
)


def warp(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="An image, a label map, a time series, points or a mesh.")
    ],
    transforms: Annotated[list[str], typer.Option("--transform", metavar="PATH", help=TRANSFORM_HELP)],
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
    series: Series = None,
    overwrite: Replace = False,
    threads: Threads = None,
) -> None:
    """Carry an image, labels, points or a mesh through registrations.

    It goes in either direction, and resamples once however many transforms there are.
    """
    print(call_twin("warp_file", **locals()))
