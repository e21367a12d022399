"""`medmrf demo`."""

import os
from pathlib import Path
from tempfile import mkdtemp

import click

from medmrf.cli.conventions import call_twin
from medmrf.cli.options import command, replace_option, threads_option
from medmrf.cli.outcomes import finish_scores, print_scores

DEFAULT_FOLDER = "medmrf-demo"
TITLES = {
    "chests": "2D chest phantoms, learnt from landmarks",
    "hearts": "3D heart phantoms, learnt from label maps",
    "registration": "A chest phantom, registered to a bent copy",
}
PRINTED_MEASURES = ("dice", "contour_distance", "landmark_error_before", "landmark_error", "folded_share")


@command()
@click.option("--output", "-o", "out", type=Path, help=f"The folder to write. [default: {DEFAULT_FOLDER}]")
@replace_option
@threads_option
def demo(out: Path | None, overwrite: bool, threads: int | None) -> None:
    """Try medmrf on phantoms that it draws itself.

    Trains, segments and scores in 2D and in 3D, registers a pair, and works on a cohort. The overlays,
    reports and example inputs stay in the output folder, which is a temporary one if this is read-only.
    """
    if out is None:
        out = Path(DEFAULT_FOLDER if os.access(".", os.W_OK) else mkdtemp(prefix=f"{DEFAULT_FOLDER}-"))
    studies = call_twin("demo", threads, out=out, overwrite=overwrite)
    for name, scores in studies.items():
        print(TITLES[name])
        print_scores(scores.only(PRINTED_MEASURES))
        print(f"Overlays and report: {out / name / 'out' / 'report.html'}\n")
    print(f"A template, a fusion of atlases and a film at rest, each with a report: {out / 'cohort'}")
    for scores in studies.values():
        finish_scores(scores)
