"""`medmrf motion`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import EXIT_FAILED_CASES, Names, Overwrite, Scheduler, Threads, say, working


def motion(
    path: Annotated[Path, typer.Argument(metavar="SERIES", help="A 4D image, a DICOM folder or a 2D film.")],
    out: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    kind: Annotated[
        str, typer.Option(metavar="rigid|affine|deformable", help="How freely the frames move.")
    ] = "rigid",
    smoothness: Annotated[float, typer.Option(help="Multiplies the cost of deforming.")] = 1.0,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One frame's labels, to carry to all frames.")
    ] = None,
    labels_frame: Annotated[
        int | None, typer.Option(metavar="N", help="That frame, counted from 1. [default: 1]")
    ] = None,
    names: Names = None,
    series: Annotated[str | None, typer.Option(metavar="NAME", help="The series of a DICOM folder.")] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="The channel, where each time point has several.")
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    threads: Threads = None,
) -> None:
    """Bring a 4D series or a 2D film to rest, at its mean position.

    Writes OUT/corrected.nii.gz, and each frame's motion in OUT/motion.csv and motion.png. For a heart's
    volume curve, give --kind deformable and --labels. Run it again to resume.
    """
    with working(threads) as progress:
        from medmrf.batch.cohorts.motion import motion_files
        from medmrf.registration.options import RegistrationOptions

        record = motion_files(
            path,
            out,
            RegistrationOptions(kind, smoothness=smoothness),
            labels=labels,
            labels_frame=labels_frame,
            names=names,
            series=series,
            channel=channel,
            overwrite=overwrite,
            scheduler=scheduler,
            progress=progress,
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
        raise typer.Exit(EXIT_FAILED_CASES)
