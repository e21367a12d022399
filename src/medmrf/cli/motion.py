"""`medmrf motion`."""

import sys
from pathlib import Path
from typing import Any

import click

from medmrf.cli.conventions import EXIT_FAILED_CASES, say, working
from medmrf.cli.options import (
    command,
    names_option,
    output_option,
    overwrite_option,
    scheduler_option,
    smoothness_option,
    threads_option,
)


@command()
@click.argument("path", metavar="SERIES", type=Path)
@output_option
@click.option(
    "--kind", default="rigid", metavar="rigid|affine|deformable", help="How freely the frames move."
)
@smoothness_option
@click.option("--labels", type=Path, metavar="FILE", help="One frame's labels, to carry to all frames.")
@click.option("--labels-frame", type=int, metavar="N", help="That frame, counted from 1. [default: 1]")
@names_option
@click.option("--series", metavar="NAME", help="The series of a DICOM folder.")
@click.option("--channel", metavar="NAME", help="The channel, where each time point has several.")
@overwrite_option
@scheduler_option
@threads_option
def motion(path: Path, out: Path, kind: str, smoothness: float, threads: int | None, **given: Any) -> None:
    """Bring a 4D series or a 2D film to rest, at its mean position.

    SERIES is a 4D image, a DICOM folder or a 2D film. Writes OUT/corrected.nii.gz, and each frame's motion in
    OUT/motion.csv and motion.png. For a heart's volume curve, give --kind deformable and --labels. Run it
    again to resume.
    """
    with working(threads) as progress:
        from medmrf.batch.cohorts.motion import motion_files
        from medmrf.registration.options import RegistrationOptions

        record = motion_files(
            path, out, RegistrationOptions(kind, smoothness=smoothness), **given, progress=progress
        )
    if record.status == "reused":
        say("The results were up to date; --overwrite corrects the series again.")
    for reason in record.values["review_reasons"]:
        say(f"Needs review: {reason}")
    figures = (
        "{frames} frames, framewise displacement {framewise_displacement_mean:.2f} {unit} on average "
        "and {framewise_displacement_max:.2f} at most"
    )
    print(f"{figures.format_map(record.values)}: {out}")
    if failed := record.values["failed_frames"]:
        say(f"Left as recorded, because they could not be registered: frames {', '.join(map(str, failed))}")
        sys.exit(EXIT_FAILED_CASES)
