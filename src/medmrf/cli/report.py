"""`medmrf report`."""

from pathlib import Path
from typing import Any

import click

from medmrf.cli.conventions import call_twin
from medmrf.cli.options import command, replace_option, threads_option


@command()
@click.argument("out", type=Path)
@replace_option
@threads_option
def report(**given: Any) -> None:
    """Write a page for reviewing results, worst first.

    OUT holds the results of `segment` or `register`. OUT/report.html works offline, and can be sent to a
    colleague. Run `medmrf evaluate` first to have scores and true outlines in it.
    """
    print(call_twin("write_report", **given))
