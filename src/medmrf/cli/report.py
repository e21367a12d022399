"""`medmrf report`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import Replace, Threads, call_twin


def report(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The results of `segment` or `register`.")],
    overwrite: Replace = False,
    threads: Threads = None,
) -> None:
    """Write a page for reviewing results, worst first.

    OUT/report.html works offline, and can be sent to a colleague. Run `medmrf evaluate` first to have
    scores and true outlines in it.
    """
    print(call_twin("write_report", **locals()))
