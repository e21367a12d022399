"""`medmrf warp`."""

from pathlib import Path
from typing import Any

import click

from medmrf.cli.conventions import call_twin
from medmrf.cli.options import command, replace_option, series_option, threads_option

TRANSFORM_HELP = (
    "A folder from `medmrf register`, or a transform of ITK, ANTs or elastix; inverse:PATH turns it round. "
    "Repeat it in the order that the input passes through them."
)


@command()
@click.argument("source", metavar="INPUT", type=Path)
@click.option("--transform", "transforms", multiple=True, required=True, metavar="PATH", help=TRANSFORM_HELP)
@click.option("--to", required=True, metavar="fixed|moving", help="The image to carry the input to.")
@click.option("--output", "-o", "out", type=Path, required=True, metavar="FILE", help="The file to write.")
@click.option(
    "--reference", type=Path, metavar="IMAGE", help="Take this grid. [default: the last transform's]"
)
@click.option(
    "--drawn-on",
    type=Path,
    metavar="IMAGE",
    help="The image whose voxels the points count. [default: the one registered]",
)
@click.option(
    "--interpolation", metavar="nearest|linear|cubic|label", help="[default: nearest for labels, else linear]"
)
@click.option("--labels/--no-labels", default=None, help="Never blend values. [default: for label maps]")
@click.option(
    "--fill", type=float, help="The value where the input does not reach. [default: its background]"
)
@series_option("--series")
@replace_option
@threads_option
def warp(**given: Any) -> None:
    """Carry an image, labels, points or a mesh through registrations.

    INPUT is an image, a label map, a time series, points or a mesh. It goes in either direction, and
    resamples once however many transforms there are.
    """
    print(call_twin("warp_file", **given))
